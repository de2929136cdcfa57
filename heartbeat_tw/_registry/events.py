"""The event log: every change in order, for as far back as a bounded memory allows."""

import secrets
from collections import Counter
from collections.abc import Callable
from json.encoder import encode_basestring as quoted

from twisted.internet.interfaces import IDelayedCall, IReactorTime

from heartbeat_tw._registry.member import Member
from heartbeat_tw._wire.record import DOWN, UP
from heartbeat_tw._wire.stream import changeFrame

MAX_BYTES = 100_000_000


class StartAgain(Exception):
    """The events after a revision cannot be given."""


class Event:
    """A member as it was just after a change. `previous` is None when it has just registered."""

    __slots__ = ("conflict", "frame", "id", "previous", "record", "service", "state", "time")

    def __init__(self, member: Member, previous: str | None, time: float) -> None:
        self.service = member.service
        self.id = member.id
        self.state = member.state
        self.record = member.record
        self.conflict = member.conflict
        self.previous = previous
        self.time = time
        self.frame = b""  # encoded when first watched, once for all watchers

    def weight(self) -> int:
        """Roughly the bytes that it keeps alive once it has a frame."""
        return 400 + 2 * (len(self.record.meta) + len(self.id)) + len(self.service)

    def fields(self) -> str:
        previous = f'"{self.previous}"' if self.previous else "null"
        return (
            f'"service":{quoted(self.service)},"id":{quoted(self.id)},"state":"{self.state}",'
            f'"previous":{previous},{self.record.fields()},'
            f'"conflict":{"true" if self.conflict else "false"},"time":{self.time:.3f}'
        )


def alarming(previous: str | None, state: str) -> bool:
    """Whether people are told of this change: a death or a recovery."""
    return previous != DOWN if state == DOWN else (previous, state) == (DOWN, UP)


class EventLog:
    """
    A position is the count of events so far. A revision is a position with the name of this log,
    which is random, so that one from another daemon or another run is never mistaken for ours.
    """

    def __init__(self, clock: IReactorTime, maxBytes: int = MAX_BYTES) -> None:
        self.end = 0
        self.transitions: Counter[str] = Counter()
        self.observers: list[Callable[[], object]] = []  # told once a turn, when there is news
        self.onAlarm: Callable[[Event], object] | None = None  # told at once
        self._clock = clock
        self.name = secrets.token_hex(6)
        self._events: list[Event] = []
        self._room = maxBytes
        self._telling: IDelayedCall | None = None

    @property
    def start(self) -> int:
        return self.end - len(self._events)

    def append(self, member: Member, previous: str | None) -> None:
        event = Event(member, previous, self._clock.seconds())
        self._events.append(event)
        self.end += 1
        self._room -= event.weight()
        if self._room < 0:
            oldest = slice(min(1000, len(self._events) // 8 + 1))
            self._room += sum(map(Event.weight, self._events[oldest]))
            del self._events[oldest]
        if previous != event.state:
            self.transitions[event.state] += 1
            if self.onAlarm and alarming(previous, event.state):
                self.onAlarm(event)
        if self._telling is None:
            self._telling = self._clock.callLater(0, self._tell)

    def _tell(self) -> None:
        self._telling = None
        for observer in self.observers:
            observer()

    def revision(self, position: int) -> str:
        return f"{self.name}-{position}"

    def position(self, revision: str) -> int:
        name, _, count = revision.strip().partition("-")
        if name != self.name or not count.isdecimal() or len(count) > 20 or int(count) > self.end:
            raise StartAgain("that revision is not from this run of this daemon")
        return int(count)

    def after(self, position: int, count: int) -> list[Event]:
        first = position - self.start
        if first < 0:
            raise StartAgain("the events after that revision are no longer kept")
        return self._events[first : first + count]

    def frames(self, position: int, count: int, service: str | None) -> tuple[bytes, int]:
        """The next events, of one service or of all, as they are sent; and the next position."""
        frames = []
        for event in self.after(position, count):
            position += 1
            if service is None or event.service == service:
                if not event.frame:
                    event.frame = changeFrame(self.revision(position), f"{{{event.fields()}}}")
                frames.append(event.frame)
        return b"".join(frames), position
