"""A member, and the connection that it may be tied to."""

from __future__ import annotations

from collections.abc import Callable
from math import inf
from typing import TYPE_CHECKING

from twisted.internet.interfaces import IDelayedCall

from heartbeat_tw._wire.record import UP, Record

if TYPE_CHECKING:
    from heartbeat_tw._registry.rivals import Claim

LONG_TTL = 60
"""
The longest `ttl` that simply starts afresh after a restart, and the most time that a restart or
a stall grants. The beats of a member with a longer one are stored, so it keeps its real deadline.
"""


class Session:
    """One connection to the line protocol: one ping on it speaks for all of its members."""

    __slots__ = (
        *("covering", "displaced", "due", "hangUp", "limit"),
        *("members", "number", "open", "pinged", "timer"),
    )

    def __init__(self, hangUp: Callable[[], object] = lambda: None) -> None:
        self.hangUp = hangUp  # closes the connection, so that its client registers again
        self.open = True
        self.pinged = -inf
        self.members: set[Member] = set()
        self.displaced: set[Member] = set()  # members that someone else has since taken over
        self.number: int | None = None  # given by a backend that has to store its pings

        # While it is covering, one timer stands in for those of all its members. That timer is
        # due `limit` after the last ping: the shortest silence that would change any of them.
        self.covering = True
        self.timer: IDelayedCall | None = None
        self.limit = self.due = inf


CLOSED = Session()
"""Stands for any connection that has closed: its members are stale until they are heard again."""
CLOSED.open = CLOSED.covering = False


class Member:
    """Times are on the wheel's monotonic timeline."""

    __slots__ = (
        *("conflict", "heard", "id", "record", "rivals"),
        *("service", "session", "state", "timer"),
    )

    def __init__(self, service: str, id: str, record: Record, heard: float, state: str = UP):
        self.service = service
        self.id = id
        self.record = record
        self.state = state
        self.conflict = False
        self.heard = heard  # its own last beat; see lastHeard
        self.session: Session | None = None
        self.timer: IDelayedCall | None = None
        self.rivals: dict[Session | str, Claim] | None = None

    def lastHeard(self) -> float:
        session = self.session
        return self.heard if session is None or session.pinged < self.heard else session.pinged

    def tied(self) -> bool:
        return self.session is not None and self.session.open

    def tieTo(self, session: Session | None) -> None:
        if self.session is not None:
            self.heard = self.lastHeard()
            self.session.members.discard(self)
        self.session = session
        if session is not None and session.open:
            session.members.add(self)
