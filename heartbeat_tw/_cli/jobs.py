"""`run`: telling the registry of a job that is already running. No trouble here stops the job."""

import os
import time
from typing import Any, NamedTuple

from twisted.internet.defer import Deferred
from twisted.internet.threads import deferToThread

from heartbeat_tw._cli.child import WrappedCommand, describeEnd, shellStatus
from heartbeat_tw._cli.daemons import Daemons, runToEnd
from heartbeat_tw._cli.output import warn
from heartbeat_tw._cli.settings import CommandFailed, CommandSettings, Unreachable
from heartbeat_tw._wire.record import parseChange
from heartbeat_tw._wire.values import MAX_TTL, BadInput
from heartbeat_tw.client._api import pathOf


class JobOptions(NamedTuple):
    service: str
    id: str
    ttl: str | None
    cron: str | None
    tz: str | None
    grace: str | None
    meta: dict[str, str]


def report(settings: CommandSettings, job: JobOptions, child: WrappedCommand) -> None:
    try:
        run = _Run(Daemons(settings), job)
        runToEnd(lambda: run.follow(deferToThread(child.wait)))
    except Exception as error:
        warn(f"this run is not reported: {error}")


class _Run:
    def __init__(self, daemons: Daemons, job: JobOptions) -> None:
        self._daemons = daemons
        self._job = job
        self._fields: dict[str, Any] = {}
        self._declared = False
        self._mistake: Exception | None = None

    async def follow(self, ending: Deferred[int]) -> None:
        # The start is over, one way or the other, before the end is sent: it must not come later.
        startError = None
        try:
            await self._send("start", {"grace": self._job.grace})
        except CommandFailed as error:
            startError = error
        status = await ending
        reason = describeEnd(status) if status < 0 else None
        # A success that is lost is a false alert, so this outwaits a restart of the daemon.
        await self._daemons.insist(lambda: self._send(str(shellStatus(status)), {"reason": reason}))
        if self._mistake is not None:
            warn(f"this run is reported, but not when the next is due: {self._mistake}")
        if startError is not None:
            warn(f"the start of this run was not reported: {startError}")

    async def _send(self, event: str, query: dict[str, str | None]) -> None:
        if not self._declared:
            try:
                await self._declare(self._job)
            except Unreachable:
                raise
            except (CommandFailed, BadInput) as error:
                # A mistake in the schedule must not hide a run that fails.
                self._mistake = error
                await self._declare(self._job._replace(ttl=None, cron=None))
            self._declared = True
        path = pathOf("services", self._job.service, self._job.id, event)
        await self._daemons.call("POST", path, query, self._fields)

    async def _declare(self, job: JobOptions) -> None:
        """Have the registry expect the job when the command line does."""
        service, id, ttl, cron, tz, grace, meta = job
        self._fields = {"ttl": ttl, "meta": meta}
        parseChange(self._fields.items())  # before an earlier schedule is removed in their favour
        daemons, schedule = self._daemons, pathOf("schedules", service, id)
        if cron:
            await daemons.call("PUT", schedule, {"cron": cron, "tz": tz or _zone(), "grace": grace})
        elif (member := await daemons.member(service, id)) is None:
            self._fields["ttl"] = ttl or MAX_TTL  # the daemon's default would have it down at once
        elif ttl and (earlier := member.get("schedule")) and (earlier["cron"] or not grace):
            await daemons.call("DELETE", schedule)


def _zone() -> str:
    """The name of this machine's time zone, by which its cron goes."""
    given = os.environ.get("CRON_TZ") or os.environ.get("TZ", "").removeprefix(":")
    if given and not given.startswith("/"):
        return given
    _, found, name = os.path.realpath(given or "/etc/localtime").partition("/zoneinfo/")
    if found:
        return name.removeprefix("posix/")
    if time.timezone or time.daylight:
        raise CommandFailed("this machine's time zone has no name: give --tz")
    return "UTC"
