"""The durable backend: changes are gathered, and committed in groups off the reactor thread."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from itertools import count
from math import inf
from typing import Any

from twisted.internet.defer import Deferred
from twisted.logger import Logger

from heartbeat_tw._registry.backend import Backend, Commit, Unavailable
from heartbeat_tw._registry.core import Registry, cooperatorOn
from heartbeat_tw._registry.database import Batch, Database
from heartbeat_tw._registry.member import LONG_TTL, Member, Session
from heartbeat_tw._registry.outbox import Outbox
from heartbeat_tw._wire.record import DOWN, STATES, Record, toJSON

RETRY_AFTER = 1.0
_CHUNK = 1000

_log = Logger(namespace="heartbeat_tw.store")


class _Group:
    """What has changed since the last commit began."""

    def __init__(self) -> None:
        self.members: dict[Member, None] = {}
        self.sessions: set[Session] = set()
        self.alerts: list[tuple[int, str]] = []
        self.commit = Commit()


class Store(Backend):
    def __init__(
        self, registry: Registry, outbox: Outbox, path: str, inThread: Callable[..., Deferred[Any]]
    ) -> None:
        super().__init__(registry, outbox)
        self._path = path
        self._inThread = inThread
        self._cooperator = cooperatorOn(registry.timer)  # its own, not to queue behind clients
        self._sessionNumbers = count(1)
        self._next = _Group()
        self._writing: _Group | None = None
        self._unsavedAlerts: list[tuple[int, str]] = []
        self._savedCursors: dict[str, int] = {}
        self._wanted = self._running = self._closed = False
        outbox.onProgress = self._wake

    def start(self) -> None:
        self._database = database = Database(self._path)
        restore, states = self.registry.restore, {state: state for state in STATES}
        shared: dict[str, str] = {}
        for service, id, address, meta, ttl, stale, state, heard in database.members():
            record = Record(address, shared.setdefault(meta, meta), ttl, stale)
            restore(service, id, record, states[state], heard)
        cursors, alerts = database.cursors(), database.alerts()
        self.outbox.reset(cursors)
        self.outbox.extend(alerts)
        self._savedCursors = self.outbox.cursors()
        self._alertNumbers = count(1 + max([0, *cursors.values(), *dict(alerts[-1:])]))
        super().start()

    async def stop(self) -> None:
        if self._wanted or self._writing:
            stopped: Deferred[None] = Deferred()
            self._next.commit.then(lambda: stopped.callback(None))
            self._wake()
            await stopped
        self.problem, self._closed = "the daemon is stopping", True
        self._database.close()

    def allowChange(self, service: str, id: str) -> None:
        if self.problem:
            raise Unavailable(self.problem)

    def leaving(self, service: str, id: str, own: bool) -> None:
        self.allowChange(service, id)

    def changed(self, member: Member) -> None:
        self._next.members[member] = None
        if not self._wanted:
            self._wake()

    def refreshed(self, member: Member) -> None:
        if member.record.ttl > LONG_TTL:
            self.changed(member)

    def sessionChanged(self, session: Session) -> None:
        self._next.sessions.add(session)
        self._wake()

    def _alert(self, alert: tuple[int, str]) -> None:
        self._next.alerts.append(alert)
        self._wake()

    def commitFor(self, service: str, id: str, member: Member | None) -> Commit | None:
        for group in (self._next, self._writing):
            if group and (group.members if member is None else member in group.members):
                return group.commit
        return None

    def _wake(self) -> None:
        self._wanted = True
        if not self._running:
            self._running = True
            self._cooperator.cooperate(self._commitAll())

    def _commitAll(self) -> Iterator[Any]:
        while self._wanted and not self._closed:
            group = self._writing = self._next
            self._next, self._wanted = _Group(), False
            alerts = self._unsavedAlerts + group.alerts
            batch = Batch()
            yield from self._encode(group, alerts, batch)
            problems: list[str] = []
            yield self._inThread(self._write, batch).addCallback(problems.extend)
            self._writing = None
            self._report(problems[0] if problems else None)
            # People are told even when the disk fails, but otherwise not before it has the alert.
            self.outbox.extend(group.alerts)
            if problems:
                self._next.members.update(group.members)
                self._next.sessions.update(group.sessions)
                floor = min(self.outbox.cursors().values(), default=inf)
                self._unsavedAlerts = [alert for alert in alerts if alert[0] > floor]
                self._wanted = True
            else:
                self._unsavedAlerts, self._savedCursors = [], batch.cursors or self._savedCursors
            group.commit.finish(self.problem)
            if problems:
                pause: Deferred[None] = Deferred()
                self.registry.timer.callLater(RETRY_AFTER, pause.callback, None)
                yield pause
        self._running = False

    def _write(self, batch: Batch) -> list[str]:
        try:
            self._database.write(batch)
        except sqlite3.Error as error:
            return [f"the state file cannot be written ({error})"]
        return []

    def _report(self, problem: str | None) -> None:
        if problem and not self.problem:
            _log.error("{problem}; changes are refused until it can", problem=problem)
        elif self.problem and not problem:
            _log.info("the state file can be written again")
        self.problem = problem

    def _encode(
        self, group: _Group, alerts: Sequence[tuple[int, str]], batch: Batch
    ) -> Iterator[None]:
        # Sessions first: one may go only with the last of the rows that point to it.
        if group.sessions:
            epochOf = self.registry.epochOf
            pinged = [s for s in group.sessions if s.members and s.pinged > -inf]
            batch.sessions.append(toJSON([(s.number, epochOf(s.pinged)) for s in pinged]))
            batch.closed.append(toJSON([[s.number] for s in group.sessions if not s.members]))
        members = list(group.members)
        for start in range(0, len(members), _CHUNK):
            chunk = members[start : start + _CHUNK]
            if rows := [self._row(member) for member in chunk if member.state in STATES]:
                batch.members.append(toJSON(rows))
            if len(rows) < len(chunk):
                gone = [(m.service, m.id) for m in chunk if m.state not in STATES]
                batch.removed.append(toJSON(gone))
            yield None
        for start in range(0, len(alerts), _CHUNK):
            batch.alerts.append(toJSON(alerts[start : start + _CHUNK]))
            yield None
        if self.outbox.cursors() != self._savedCursors:
            batch.cursors = self.outbox.cursors()

    def _row(self, member: Member) -> tuple[object, ...]:
        heard = number = None
        long, session = member.record.ttl > LONG_TTL, member.session
        if long or member.state == DOWN:
            heard = self.registry.epochOf(member.lastHeard())
        if long and session is not None and session.open:
            number = session.number = session.number or next(self._sessionNumbers)
        return (member.service, member.id, *member.record, member.state, heard, number)
