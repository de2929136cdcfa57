"""
The registry: beats in, verdicts out.

A member's state follows from facts (when it was last heard, whether its connection is open) and
`_review` is the one place that derives it. What must stay true is that every member is reviewed
by its next deadline, because it has a timer of its own, or its session is covering it with one
timer for all, or it is waiting in the queue for review. Timers are not moved by beats: one that
fires early finds the member heard, and is set again.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from math import inf
from typing import Any

from twisted.internet.task import Cooperator

from heartbeat_tw._registry import rivals
from heartbeat_tw._registry.backend import Backend, Commit, Full
from heartbeat_tw._registry.events import EventLog
from heartbeat_tw._registry.member import CLOSED, LONG_TTL, Member, Session
from heartbeat_tw._registry.outbox import Outbox
from heartbeat_tw._registry.roster import Roster
from heartbeat_tw._timer import HashedWheelTimer
from heartbeat_tw._wire.record import (
    DEFAULT_TTL,
    DOWN,
    FORGOTTEN,
    LEFT,
    NO_META,
    STALE,
    STATES,
    UP,
    Change,
    Record,
)

DEFAULT_RETENTION = 86400
_ROUNDING = 1e-6


def cooperatorOn(timer: HashedWheelTimer) -> Cooperator:
    """Runs long jobs in slices of about 10 ms, with I/O between them."""

    def nextTurn(work: Any) -> Any:
        return timer.callLater(0, work)

    return Cooperator(scheduler=nextTurn)


class Registry:
    maxMembers = 2_000_000
    maxServices = 10_000

    def __init__(
        self,
        timer: HashedWheelTimer,
        ttl: float = DEFAULT_TTL,
        retention: float = DEFAULT_RETENTION,
    ) -> None:
        self.timer = timer
        self.now = timer.monotonic
        self.cooperator = cooperatorOn(timer)
        self.roster = Roster()
        self.log = EventLog(timer)
        self.beats = 0
        self.pings = 0
        self.backend = Backend(self, Outbox())
        self._blank = Record(None, NO_META, ttl, None)
        self.retention = retention
        self._queue: deque[Member] = deque()
        self._graceFrom, self._grace, self._stalledFor = -inf, 0.0, timer.stalledFor
        self._stopped = False

    def start(self) -> None:
        self.backend.start()
        self._graceFrom, self._grace = self.now(), LONG_TTL

    async def stop(self) -> None:
        """Verdicts end here: connections that close as the daemon exits make nobody stale."""
        self._stopped = True
        await self.backend.stop()

    def beat(self, service: str, id: str, change: Change, session: Session | None = None) -> Member:
        backend, now = self.backend, self.now()
        member = self.roster.get(service, id)
        earlier = backend.admit(service, id, None if member is None else member.record)
        record = change.appliedTo(earlier or self._blank)
        if member is None:
            self._checkRoom(service)
            backend.allowChange(service, id)
            member = Member(service, id, record, now)
            member.tieTo(session)
            self.roster.add(member)
            backend.changed(member)
            self._watch(member, now + (record.stale or record.ttl), now)
        else:
            self._refresh(member, record, session, now)
        self.beats += 1
        return member

    def _checkRoom(self, service: str) -> None:
        view = self.backend.view
        if view.size >= self.maxMembers:
            raise Full(f"the registry is at its limit of {self.maxMembers} members")
        if len(view.services) >= self.maxServices and service not in view.services:
            raise Full(f"the registry is at its limit of {self.maxServices} services")

    def _refresh(self, member: Member, record: Record, session: Session | None, now: float) -> None:
        before = member.session
        if record != member.record:
            self.backend.allowChange(member.service, member.id)
        elif session is before and member.state == UP and record.ttl <= LONG_TTL:
            member.heard = now  # the ordinary beat
            return
        if rivals.takes(member, session, record, now):
            if session is not None or not member.tied():
                member.tieTo(session)
            member.heard = now
            if member.session is not before or record.ttl > LONG_TTL:
                self.backend.refreshed(member)
            self._review(member, record)
        else:
            self._review(member)

    def ping(self, session: Session) -> None:
        self.pings += 1
        session.pinged = self.now()
        if not session.covering:
            session.covering = True
            self._reviewSoon(session.members)
        if session.displaced:
            for member in session.displaced:
                rivals.pinged(member, session)
            self._reviewSoon(session.displaced)
        if session.number:
            self.backend.sessionChanged(session)

    def leave(self, service: str, id: str, session: Session | None = None) -> Commit | None:
        member = self.roster.get(service, id)
        own = member is not None and session is not None and session is member.session
        if member is not None and session is not None and rivals.drop(member, session):
            self._review(member)  # A process that has been replaced speaks only for itself.
        elif member is None or not (own and self._promote(member, keepClaim=False)):
            self.backend.leaving(service, id, own)
            if member is not None:
                self.remove(member, LEFT, hangUpRivals=own)
        return self.backend.commitFor(service, id, None)

    def close(self, session: Session) -> None:
        session.open = False
        self._uncover(session)
        self._reviewSoon(session.displaced)
        if session.number and not session.members:
            self.backend.sessionChanged(session)

    def restore(
        self, service: str, id: str, record: Record, state: str, epoch: float | None
    ) -> Member:
        """Take over a member from storage or another daemon. With no time, it starts afresh."""
        now = self.now()
        heard = now if epoch is None else min(now, now - self.timer.seconds() + epoch)
        if state == DOWN:
            heard = min(heard, now - record.ttl)
        member = Member(service, id, record, heard, state)
        if state == STALE:
            member.session = CLOSED
        self.roster.add(member)
        self._reviewSoon((member,))
        return member

    def remove(self, member: Member, why: str, hangUpRivals: bool = False) -> None:
        for voice in list(member.rivals or ()):
            rivals.drop(member, voice)
            if hangUpRivals and isinstance(voice, Session):
                voice.hangUp()  # If it is alive after all, it registers again.
        member.tieTo(None)
        self._disarm(member)
        self.roster.remove(member, why)
        self.backend.changed(member)

    def epochOf(self, moment: float) -> float:
        return moment + self.timer.seconds() - self.now()

    def _review(self, member: Member, record: Record | None = None) -> None:
        if member.state not in STATES or self._stopped:
            return
        now, record, session = self.now(), record or member.record, member.session
        if session is not None and not session.open and session is not CLOSED:
            member.tieTo(CLOSED)
            if session.number:
                self.backend.refreshed(member)
                self.backend.sessionChanged(session)
        state, due = self._verdict(member, record, now + _ROUNDING)
        conflict = False
        if member.rivals:
            if state != UP and self._promote(member, keepClaim=True):
                return
            conflict, rivalsDue = rivals.contested(member, now + _ROUNDING)
            due = min(due, rivalsDue)
        if state == FORGOTTEN:
            self.remove(member, FORGOTTEN)
            if session is not None and (session.pinged > -inf or not session.members):
                session.hangUp()  # Its next ping would be answered, and revive nobody.
            return
        if self.roster.update(member, state, record, conflict):
            self.backend.changed(member)
        self._watch(member, due, now)

    def _promote(self, member: Member, keepClaim: bool) -> bool:
        record = rivals.promote(member, self.now() + _ROUNDING, keepClaim)
        if record is not None:
            self.backend.refreshed(member)
            self._review(member, record)
        return record is not None

    def _verdict(self, member: Member, record: Record, now: float) -> tuple[str, float]:
        """The state that the facts give, and when they will give another."""
        heard = member.lastHeard()
        # Grace postpones a verdict. It never takes back one that has been given.
        down = heard + record.ttl if member.state == DOWN else self._deadline(heard, record.ttl)
        if now >= down:
            forgotten = down + self.retention
            return FORGOTTEN if member.state == DOWN and now >= forgotten else DOWN, forgotten
        if member.session is CLOSED:
            return STALE, down
        if not record.stale:
            return UP, down
        stale = self._deadline(heard, record.stale) if member.state == UP else heard + record.stale
        return (STALE, down) if now >= stale else (UP, stale)

    def _deadline(self, heard: float, limit: float) -> float:
        """
        When a silence reaches `limit`. Time in which the daemon did not run is no one's silence:
        after it, members get as long again to be heard, up to their `limit` and `LONG_TTL`.
        """
        timer = self.timer
        if timer.stalledFor != self._stalledFor:
            unused = self._graceFrom + self._grace - timer.resumedAt
            self._grace = min(LONG_TTL, max(unused, timer.stalledFor - self._stalledFor))
            self._graceFrom, self._stalledFor = timer.resumedAt, timer.stalledFor
        return max(heard + limit, self._graceFrom + min(limit, self._grace))

    def _watch(self, member: Member, due: float, now: float) -> None:
        session = member.session
        if session is not None and session.covering and member.state == UP and not member.rivals:
            if member.timer is not None:
                self._disarm(member)
            limit = member.record.stale or member.record.ttl
            if limit < session.limit:
                session.limit = limit
            if due < session.due:
                self._cover(session, due, now)
            return
        if session is not None and member.state != UP:
            session.covering = False  # so that its next ping has the member reviewed
        if member.timer is None:
            member.timer = self.timer.callLater(max(0, due - now), self._memberDue, member)
        else:
            member.timer.reset(max(0, due - now))

    def _disarm(self, holder: Member | Session) -> None:
        if holder.timer is not None:
            holder.timer.cancel()
            holder.timer = None

    def _memberDue(self, member: Member) -> None:
        member.timer = None
        self._review(member)

    def _cover(self, session: Session, due: float, now: float) -> None:
        self._disarm(session)
        session.due = due
        session.timer = self.timer.callLater(due - now, self._sessionDue, session)

    def _sessionDue(self, session: Session) -> None:
        session.timer = None
        now, due = self.now(), self._deadline(session.pinged, session.limit)
        if due > now + _ROUNDING:
            self._cover(session, due, now)
        else:
            self._uncover(session)

    def _uncover(self, session: Session) -> None:
        self._disarm(session)
        session.covering, session.limit, session.due = False, inf, inf
        self._reviewSoon(session.members)

    def _reviewSoon(self, members: Iterable[Member]) -> None:
        idle = not self._queue
        self._queue.extend(members)
        if idle and self._queue:
            self.cooperator.cooperate(self._reviewQueued())

    def _reviewQueued(self) -> Iterator[None]:
        queue = self._queue
        while queue:
            for _ in range(min(200, len(queue))):
                self._review(queue.popleft())
            if queue:
                yield None
