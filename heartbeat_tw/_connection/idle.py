"""Reader, writer and all-idle events for any protocol."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from functools import partial, wraps
from math import inf
from typing import Any, ClassVar, NamedTuple

from twisted.internet.defer import maybeDeferred
from twisted.logger import Logger

from heartbeat_tw._connection.keepalive import TCPKeepalive
from heartbeat_tw._connection.settings import SHORTEST, checkIdleTime, checkOptional, checkSeconds
from heartbeat_tw._connection.taps import tap
from heartbeat_tw._connection.watch import Watch
from heartbeat_tw._timer import HashedWheelTimer, sharedTimer

_log = Logger(namespace="heartbeat_tw.connection")
_UNCHANGED: Any = object()


class IdleState(Enum):
    """Which way a connection has been silent. The value is the name of the handler."""

    READER_IDLE = "readerIdle"
    WRITER_IDLE = "writerIdle"
    ALL_IDLE = "allIdle"


READER, WRITER, ALL = IdleState


class IdleEvent(NamedTuple):
    """
    What an idle handler is given.

    @ivar first: True for the first event of this state since there was activity.
    @ivar idleFor: Seconds since that activity.
    """

    state: IdleState
    first: bool
    idleFor: float


class Round:
    """
    Kept for a state only once its period counts from something other than the last activity.

    @ivar since: The period counts from here, if that is later than the last activity.
    @ivar reported: The time of the last activity, as it was at the latest event.
    """

    __slots__ = ("reported", "since")

    def __init__(self) -> None:
        self.since = self.reported = -inf


def _watching(connect: Callable[[Any, Any], Any]) -> Callable[[Any, Any], None]:
    """A `makeConnection` that watches the connection which `connect` makes."""

    def makeConnection(self: IdleStateProtocol, transport: Any) -> None:
        watch = self._idleWatch
        if watch is not None:
            if not watch.started:  # reached through super(), from one that is watching already
                connect(self, transport)
                return
            watch.end()
        if not hasattr(self, "dataReceived"):
            raise TypeError(f"{type(self).__name__} needs a protocol, such as Protocol, as a base")
        # Tap first and start afterwards: connectionMade may pause, close or change the settings.
        self._idleWatch = watch = tap(self, transport)
        try:
            connect(self, transport)
        finally:
            if self._idleWatch is watch:
                try:
                    self._startWatch(watch)
                except Exception:
                    watch.end()
                    transport.loseConnection()  # rather than keep a connection that nothing watches
                    raise

    makeConnection.watches = True  # type: ignore[attr-defined]
    return makeConnection


def _inherited(cls: type[Any]) -> Callable[[Any, Any], Any]:
    return lambda self, transport: super(cls, self).makeConnection(transport)


class IdleStateProtocol:
    """
    A mixin that tells a protocol when its connection has gone quiet.

        class Chat(IdleStateProtocol, LineReceiver):
            readerIdleTime, allIdleTime = 60, 15

            def allIdle(self, event):
                self.sendLine(b"ping")

    There is nothing to reset and no `super()` to call. An event repeats each period for as long as
    the silence lasts. Handlers may be `async def`. Settings can be given on the class, or on the
    instance up to the end of `connectionMade`; after that, use `setIdleTimes`.

    @ivar readerIdleTime: Seconds without a read before `readerIdle`. None or 0 is off.
    @ivar writerIdleTime: Seconds without a write before `writerIdle`.
    @ivar allIdleTime: Seconds without either before `allIdle`.
    @ivar closeGrace: Seconds for which a close may make no progress before it is aborted.
    @ivar idleTimer: The wheel to use; by default, `sharedTimer()`.
    @ivar tcpKeepalive: Applied to the connection, if it is TCP.
    """

    readerIdleTime: float | None = None
    writerIdleTime: float | None = None
    allIdleTime: float | None = None
    closeGrace: float = 5
    idleTimer: HashedWheelTimer | None = None
    tcpKeepalive: TCPKeepalive | None = None

    _idleWatch: Watch | None = None
    _idleRounds: dict[IdleState, Round] | None = None
    _settingChecks: ClassVar[dict[str, Callable[[str, Any], None]]] = {
        "readerIdleTime": checkIdleTime,
        "writerIdleTime": checkIdleTime,
        "allIdleTime": checkIdleTime,
        "closeGrace": lambda name, value: checkSeconds(name, value, least=0),
        "idleTimer": partial(checkOptional, HashedWheelTimer),
        "tcpKeepalive": partial(checkOptional, TCPKeepalive),
    }

    makeConnection: Any

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for method, advice in _NOT_STREAMS.items():
            if hasattr(cls, method):
                raise TypeError(f"{cls.__name__} is not a stream protocol: {advice}")
        for name, check in cls._settingChecks.items():
            if not hasattr(value := getattr(cls, name), "__get__"):
                check(f"{cls.__name__}.{name}", value)
        # An override, or a base class listed before this one, might never call ours.
        if not hasattr(cls.makeConnection, "watches"):
            own = vars(cls).get("makeConnection")
            cls.makeConnection = wraps(cls.makeConnection)(_watching(own or _inherited(cls)))

    def readerIdle(self, event: IdleEvent) -> Any:
        """Nothing was read for `readerIdleTime`. By default, close the connection."""
        self._closeWatched()

    def writerIdle(self, event: IdleEvent) -> Any:
        """Nothing was written for `writerIdleTime`. By default, do nothing."""

    def allIdle(self, event: IdleEvent) -> Any:
        """Nothing was read or written for `allIdleTime`. By default, do nothing."""

    def setIdleTimes(
        self,
        reader: float | None = _UNCHANGED,
        writer: float | None = _UNCHANGED,
        all: float | None = _UNCHANGED,
    ) -> None:
        """Change the times that are given, each of which then counts from now. None or 0 is off."""
        changes = [
            c for c in zip(IdleState, (reader, writer, all), strict=True) if c[1] is not _UNCHANGED
        ]
        for state, seconds in changes:
            checkIdleTime(f"{state.value}Time", seconds)
        for state, seconds in changes:
            setattr(self, f"{state.value}Time", seconds)
        watch = self._idleWatch
        if watch is not None and watch.started:
            for state, seconds in changes:
                if seconds:
                    self._idleRound(state).since = watch.now()
            watch.reschedule()

    def _closeWatched(self) -> None:
        # Not self.transport, which a protocol may have given away in an upgrade.
        if self._idleWatch is not None:
            self._idleWatch.transport.loseConnection()

    def _runHandler(self, handler: Callable[..., object], *args: object) -> None:
        try:
            result = handler(*args)
        except Exception:
            _log.failure("{handler} failed", handler=handler)
        else:
            if result is not None:
                maybeDeferred(lambda: result).addErrback(
                    lambda failure: _log.failure("{handler} failed", failure, handler=handler)
                )

    def _idleRound(self, state: IdleState) -> Round:
        if self._idleRounds is None:
            self._idleRounds = {}
        return self._idleRounds.get(state) or self._idleRounds.setdefault(state, Round())

    def _idleStates(self, watch: Watch) -> list[tuple[float, float, float, IdleState]]:
        """For each state that is on: when it is due, its period, and the last activity."""
        read, write, rounds = watch.lastRead, watch.lastWrite, self._idleRounds or {}
        return [
            (
                max(last, rounds[state].since if state in rounds else last) + period,
                period,
                last,
                state,
            )
            for period, last, state in (
                (self.readerIdleTime, read, READER),
                (self.writerIdleTime, write, WRITER),
                (self.allIdleTime, max(read, write), ALL),
            )
            if period
        ]

    # What a Watch asks of its listener

    def _startWatch(self, watch: Watch, delay: float = inf) -> None:
        # This runs for every connection, so the full checks wait until something is amiss.
        try:
            for period in self.readerIdleTime, self.writerIdleTime, self.allIdleTime:
                if period:
                    if not period >= SHORTEST:
                        raise ValueError(period)
                    if period < delay:
                        delay = period
            if not self.closeGrace >= 0:
                raise ValueError(self.closeGrace)
            if self.tcpKeepalive is not None:
                self.tcpKeepalive.apply(watch.wire)
            watch.start(self.idleTimer or sharedTimer(), delay)
        except (AttributeError, TypeError, ValueError):
            self._checkSettings()
            raise

    def _checkSettings(self) -> None:
        for name, check in self._settingChecks.items():
            check(f"{type(self).__name__}.{name}", getattr(self, name))

    def _watchEnded(self, watch: Watch) -> None:
        self._idleWatch = None
        if self._idleRounds is not None:
            self._idleRounds = None

    def _nextAlarm(self, watch: Watch) -> float:
        """When a handler is next due, if there is no more traffic."""
        return min([state[0] for state in self._idleStates(watch)], default=inf)

    def _raiseAlarms(self, watch: Watch) -> None:
        now = watch.now()
        # One at a time, soonest first: what a handler does can put off the others.
        while states := self._idleStates(watch):
            due, period, last, state = min(states, key=lambda state: state[0])
            if due > now or not watch.usable():
                return
            current = self._idleRound(state)
            event = IdleEvent(state, current.reported != last, now - last)
            current.reported = last
            current.since = due if due + period > now else now
            watch.expectClose()
            self._runHandler(getattr(self, state.value), event)

    def _nextChore(self, watch: Watch, now: float) -> float:
        """When routine work, which needs no second look, is next due."""
        return inf

    def _doChore(self, watch: Watch, now: float) -> None:
        """Do that work."""

    def _excuse(self, watch: Watch, seconds: float, until: float) -> None:
        """That many seconds before the time `until` were not the peer's silence."""
        for due, period, _, state in self._idleStates(watch):
            if state is not WRITER and due - period < until:
                self._idleRound(state).since = min(due - period + seconds, until)

    def _trustsPeer(self) -> bool:
        return True


IdleStateProtocol.makeConnection = _watching(_inherited(IdleStateProtocol))

_NOT_STREAMS = {
    "childDataReceived": "connect a Protocol to the process with ProcessEndpoint",
    "datagramReceived": "datagrams have no connection to watch",
    "channelOpen": "mix into the SSH transport, or into the protocol that runs over the channel",
}
