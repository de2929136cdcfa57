"""A structured log event for each change, as long as they come at a rate that can be read."""

from twisted.internet.interfaces import IDelayedCall, IReactorTime
from twisted.logger import Logger, LogLevel

from heartbeat_tw._registry.events import EventLog
from heartbeat_tw._wire.record import DOWN

PER_SECOND = 200

_log = Logger(namespace="heartbeat_tw.registry")


class TransitionLog:
    def __init__(self, events: EventLog, clock: IReactorTime) -> None:
        self._events = events
        self._clock = clock
        self._position = events.end
        self._allowance = PER_SECOND
        self._skipped = 0
        self._second: IDelayedCall | None = None
        events.observers.append(self._catchUp)

    def _catchUp(self) -> None:
        events = self._events
        logged = events.after(max(self._position, events.start), self._allowance)
        self._allowance -= len(logged)
        self._skipped += events.end - self._position - len(logged)
        self._position = events.end
        for event in logged:
            if event.conflict:
                format = "{service!r} {id!r} is {state}, and two processes are using its id"
            elif event.previous == event.state:
                format = "{service!r} {id!r} changed, and is still {state}"
            else:
                format = "{service!r} {id!r}: {previous} -> {state}"
            _log.emit(
                LogLevel.warn if event.state == DOWN or event.conflict else LogLevel.info,
                format,
                service=event.service,
                id=event.id,
                state=event.state,
                previous=event.previous or "new",
            )
        self._second = self._second or self._clock.callLater(1, self._nextSecond)

    def _nextSecond(self) -> None:
        if self._skipped:
            _log.warn("{count} more changes in the last second", count=self._skipped)
        self._second, self._allowance, self._skipped = None, PER_SECOND, 0
