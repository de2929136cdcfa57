"""`announce`: beating over HTTP for a process that cannot do so itself."""

from collections.abc import Sequence
from contextlib import suppress
from signal import SIGHUP, SIGINT, SIGTERM
from typing import Any, TypeVar

from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.threads import deferToThread

from heartbeat_tw._cli.child import STOPPING, WrappedCommand, describeEnd, onSignals
from heartbeat_tw._cli.daemons import Daemons, reactor
from heartbeat_tw._cli.output import warn
from heartbeat_tw._cli.settings import CommandFailed, Unreachable
from heartbeat_tw._cli.shell import runShell
from heartbeat_tw._net.endpoints import within
from heartbeat_tw._scheduling import backoff
from heartbeat_tw._wire.record import UP, toJSON
from heartbeat_tw._wire.values import MIN_TTL
from heartbeat_tw.client._api import APIClient, pathOf

T = TypeVar("T")

_RECHECK = 1  # the most seconds between checks that fail, so that a server is listed soon


async def announce(
    daemons: Daemons,
    service: str,
    id: str,
    record: dict[str, Any],
    check: str | None,
    command: Sequence[str],
) -> int:
    """Gives the status to exit with."""
    beater = _Beater(daemons, service, id, record, check)
    if not command:
        onSignals([*STOPPING, SIGHUP], lambda number: reactor.callFromThread(beater.stop))
        await beater.run(outlastRefusal=False)
        await beater.leave()
        return 0

    child = WrappedCommand(command)
    # A server that is shutting down should get no more work, however long that takes it.
    child.onTerminate = lambda: reactor.callFromThread(beater.stop)

    async def supervise() -> int:
        status: int = await deferToThread(child.wait)
        beater.stop()
        return status

    ending = Deferred.fromCoroutine(supervise())
    await beater.run(outlastRefusal=True)
    try:
        # Unless SIGTERM stopped the beats, the child has ended, so this does not block.
        if {SIGTERM, SIGINT} & set(child.signals) or (status := child.wait()) == 0:
            await beater.leave()
        else:
            await beater.fail(describeEnd(status))
    except CommandFailed as error:
        warn(f"its end is not reported: {error}")
    return await ending


class _Beater:
    def __init__(
        self, daemons: Daemons, service: str, id: str, record: dict[str, Any], check: str | None
    ) -> None:
        self._daemons = daemons
        self._service, self._id = service, id
        self._path = pathOf("services", service, id)
        self._record = record
        self._check = check
        self._interval = record["ttl"] / 3
        self._mayBeListed = self._replacedRecord = self._stopped = False
        self._waiting: Deferred[Any] | None = None
        self._lastWarning: str | None = None
        # Every daemon can be tried within one interval.
        daemons.timeout = min(daemons.timeout, max(self._interval / len(daemons.targets), 0.5))

    def stop(self) -> None:
        """A beat that is under way is finished, since it must not arrive after the leave."""
        self._stopped = True
        if self._waiting is not None:
            self._waiting.cancel()

    async def run(self, outlastRefusal: bool) -> None:
        """Returns after `stop`."""
        timer, failures, up = self._daemons.timer, 0, False
        startingUntil = timer.monotonic() + self._record["ttl"]
        with suppress(CancelledError):
            while not self._stopped:
                began, problem = timer.monotonic(), await self._runCheck()
                wait = min(self._interval, _RECHECK) if problem else self._interval
                try:
                    if up or not problem:
                        # One last beat makes it stale at once, as closing a connection would.
                        await self._beat(stale=MIN_TTL if problem else None)
                    failures, up = 0, not problem
                except CommandFailed as error:
                    if not (outlastRefusal or isinstance(error, Unreachable)):
                        raise
                    failures += 1
                    problem, wait = str(error), backoff(failures, min(self._interval / 2, 5))
                # A server that is still starting fails its check, which is no news.
                starting = not self._mayBeListed and began < startingUntil
                self._warnOnce(None if starting else problem)
                await self._wait(self._daemons.sleep(max(began + wait - timer.monotonic(), 0)))

    async def _wait(self, waiting: Deferred[T]) -> T:
        self._waiting = waiting
        if self._stopped:
            waiting.cancel()
        try:
            return await waiting
        finally:
            self._waiting = None

    async def _runCheck(self) -> str | None:
        if self._check is None:
            return None
        checking = runShell(self._check, quiet=True)
        try:
            problem = await self._wait(within(self._interval, self._daemons.timer, checking))
        except TimeoutError:
            problem = f"no answer in {self._interval:.3g} s"
        return problem and f"the check failed: {problem}"

    async def _beat(self, stale: float | None) -> None:
        async def put(api: APIClient) -> None:
            fields = {**self._record, "stale": stale}
            member = await api.call("PUT", self._path, body=toJSON(fields).encode())
            # A beat merges metadata, so what an earlier process left has to be removed by name.
            if not self._replacedRecord and member["meta"].keys() - fields["meta"]:
                fields["meta"] = dict.fromkeys(member["meta"]) | fields["meta"]
                await api.call("PUT", self._path, body=toJSON(fields).encode())
            self._replacedRecord = True

        self._mayBeListed = True
        await self._daemons.ask(put, retryFor=0)

    def _warnOnce(self, problem: str | None) -> None:
        if problem != self._lastWarning:
            warn(f"not announcing: {problem}" if problem else "announcing again")
        self._lastWarning = problem

    async def leave(self) -> None:
        if self._mayBeListed:
            query = {"address": self._record["address"]}
            await self._daemons.insist(lambda: self._daemons.call("DELETE", self._path, query))

    async def fail(self, reason: str) -> None:
        """Have it down at once, unless another process has taken its id."""
        daemons = self._daemons
        member = await daemons.insist(lambda: daemons.member(self._service, self._id))
        if member and member["state"] == UP and member["address"] != self._record["address"]:
            await self.leave()
        else:
            await daemons.call("POST", f"{self._path}/fail", {"reason": reason}, self._record)
