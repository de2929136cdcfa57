"""What the registry asks of storage and of a cluster, and the answers when there is neither."""

from __future__ import annotations

from collections.abc import Callable
from itertools import count
from typing import TYPE_CHECKING

from heartbeat_tw._registry.events import Event
from heartbeat_tw._registry.member import Member, Session
from heartbeat_tw._registry.outbox import Outbox, alertText
from heartbeat_tw._wire.record import Record

if TYPE_CHECKING:
    from heartbeat_tw._registry.core import Registry


class Unavailable(Exception):
    """A sound request that cannot be served at present."""


class Full(Unavailable):
    """A limit on the size of the registry has been reached."""


class CannotStart(Exception):
    """The backend cannot be used. The message names the cause first."""


class Commit:
    """Changes that become durable together. Lighter than a Deferred for each request."""

    __slots__ = ("_waiting", "done", "error")

    def __init__(self) -> None:
        self.done = False
        self.error: str | None = None
        self._waiting: list[Callable[[], object]] = []

    def then(self, function: Callable[[], object]) -> None:
        self._waiting.append(function)

    def finish(self, error: str | None = None) -> None:
        self.done, self.error = True, error
        waiting, self._waiting = self._waiting, []
        for function in waiting:
            function()


class Backend:
    """Keeps nothing beyond the process. `Store` and `Cluster` override what they need."""

    ready = True
    """Whether `view` is whole, and so may be served."""

    outOfDate = False
    """Whether `view` may be missing recent changes."""

    problem: str | None = None
    """What an operator should know is wrong, if anything."""

    def __init__(self, registry: Registry, outbox: Outbox) -> None:
        self.registry = registry
        self.outbox = outbox
        self.view = registry.roster
        self.onStatus: Callable[[], object] = lambda: None  # `outOfDate` has changed
        self._alertNumbers = count(1)
        registry.backend = self

    def start(self) -> None:
        log = self.view.log = self.registry.log
        if self.outbox.queues:
            log.onAlarm = lambda event: self._alert(self._numbered(event))

    def _numbered(self, event: Event) -> tuple[int, str]:
        log = self.registry.log
        return next(self._alertNumbers), alertText(event, log.revision(log.end))

    def _alert(self, alert: tuple[int, str]) -> None:
        self.outbox.extend([alert])

    async def stop(self) -> None:
        """Make everything durable, and let go."""

    def admit(self, service: str, id: str, known: Record | None) -> Record | None:
        """Before a beat: the record that it amends. May raise `Unavailable`."""
        return known

    def allowChange(self, service: str, id: str) -> None:
        """Before a beat that registers a member or alters its record. May raise `Unavailable`."""

    def leaving(self, service: str, id: str, own: bool) -> None:
        """Before a leave; `own` if by the member's connection. May raise `Unavailable`."""

    def changed(self, member: Member) -> None:
        """The member was added or removed, or its state or record changed."""

    def refreshed(self, member: Member) -> None:
        """The member moved to another connection, or has a long `ttl` and was heard."""

    def sessionChanged(self, session: Session) -> None:
        """A session that has a `number` was pinged or closed."""

    def commitFor(self, service: str, id: str, member: Member | None) -> Commit | None:
        """What the acknowledgement of a beat, or with no `member` of a leave, has to wait for."""
        return None

    def lastHeard(self, member: Member) -> float | None:
        """When a member of `view` was last heard, if that is known here."""
        return member.lastHeard()
