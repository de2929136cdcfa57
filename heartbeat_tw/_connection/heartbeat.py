"""Pings when they are needed, and a verdict when they go unanswered."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import count
from math import inf
from random import random
from typing import Any, ClassVar

from twisted.internet.defer import Deferred
from twisted.internet.error import ConnectionLost
from twisted.python.failure import Failure

from heartbeat_tw._connection.detectors import MissedPings
from heartbeat_tw._connection.idle import IdleStateProtocol
from heartbeat_tw._connection.patching import Interception
from heartbeat_tw._connection.settings import SHORTEST, checkSeconds
from heartbeat_tw._connection.watch import Watch
from heartbeat_tw.interfaces import IFailureDetector

_NEVER = -inf


class HeartbeatTimeout(ConnectionLost):
    """The peer stopped answering."""

    def __init__(self, silentFor: float, detector: object) -> None:
        super().__init__(f"silent for {silentFor:.1f} s, and dead by {detector!r}")
        self.silentFor = silentFor
        self.detector = detector

    def __str__(self) -> str:
        return f"The peer stopped answering: {self.args[0]}."


def _checkDetector(name: str, value: object) -> None:
    if not IFailureDetector.providedBy(value):
        raise TypeError(f"{name} must be a detector, such as MissedPings(3), not {value!r}")


class HeartbeatProtocol(IdleStateProtocol):
    """
    A mixin that pings a quiet peer, and drops one that does not answer.

        class Link(HeartbeatProtocol, LineReceiver):
            pingInterval = 60
            failureDetector = MissedPings(3)

            def sendPing(self):
                self.sendLine(b"ping")

    Any byte from the peer is an answer. A ping goes out only when a whole interval has passed
    without a read, or without a write, so a connection that is busy both ways carries none.

    @ivar pingInterval: Seconds between pings on a quiet connection.
    @ivar failureDetector: The rule for when the peer is dead.
    @ivar roundTripTime: Seconds from a ping to `pongReceived()`, as last measured, or None.
    """

    pingInterval: float = 60
    failureDetector: IFailureDetector = MissedPings(3)
    roundTripTime: float | None = None

    # Kept on the protocol, because an object of their own would cost more than they do.
    _firstPingAt = _NEVER  # the first of a silence; a read at or after this time has answered it
    _lastPingAt = _NEVER
    _nextPingAt = _NEVER  # if there is no other traffic
    _timedPingAt: float | None = None  # the ping that the next pong answers
    _excusedUntil = _NEVER  # the silence counts from here, if that is later than the last read
    _replyDelays: tuple[float, ...] = ()
    _pingOnStart = False
    _heardTap: Interception | None = None
    _heardWaiters: tuple[Deferred[bool], ...] = ()
    _deadWaiters: tuple[Deferred[HeartbeatTimeout | None], ...] = ()
    _heartbeatVerdict: HeartbeatTimeout | None = None
    _heartbeatEnded = False
    _judgedAt = _NEVER
    _settingChecks: ClassVar[dict[str, Callable[[str, Any], None]]] = {
        **IdleStateProtocol._settingChecks,
        "pingInterval": checkSeconds,
        "failureDetector": _checkDetector,
    }

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # If it sets just one of the two, the other may yet be set on the instance.
        interval, detector = vars(cls).get("pingInterval"), vars(cls).get("failureDetector")
        if isinstance(interval, int | float) and IFailureDetector.providedBy(detector):
            cls.failureDetector.check(interval)

    def sendPing(self) -> Any:
        """Send something that the peer will answer. You must override this."""
        raise NotImplementedError

    def peerDead(self, reason: Failure) -> Any:
        """
        The detector has given up on the peer. By default, close the connection.

        Called once in a silence. `reason` wraps a `HeartbeatTimeout`, and `connectionLost` gets it
        too, unless the connection is kept and the peer is heard from again.
        """
        self._closeWatched()

    def pongReceived(self) -> None:
        """Call this when a ping is answered, if you want `roundTripTime`."""
        watch = self._idleWatch
        if watch is not None and self._timedPingAt is not None:
            self.roundTripTime = watch.now() - self._timedPingAt
            self._timedPingAt = None

    def pingNow(self) -> None:
        """Ping at once, or as soon as the connection is made. Does nothing once it is closing."""
        watch = self._idleWatch
        if watch is not None and watch.started:
            self._doChore(watch, watch.now())
            watch.reschedule()
        elif not self._heartbeatEnded:
            self._pingOnStart = True

    def whenHeard(self) -> Deferred[bool]:
        """Fires with True after the peer's next data, or with False if the connection ends."""
        waiter: Deferred[bool] = Deferred()
        if self._heartbeatEnded:
            waiter.callback(False)
        else:
            self._heardWaiters += (waiter,)
            if self._idleWatch is not None and self._idleWatch.started:
                self._listenOnce()
        return waiter

    def whenDead(self) -> Deferred[HeartbeatTimeout | None]:
        """Fires with the verdict just before `peerDead`, or with None if the connection ends."""
        waiter: Deferred[HeartbeatTimeout | None] = Deferred()
        verdict = self._standingVerdict(self._idleWatch)
        if verdict is not None or self._heartbeatEnded:
            waiter.callback(verdict)
        else:
            self._deadWaiters += (waiter,)
        return waiter

    def _listenOnce(self) -> None:
        """Notice the next data, at no cost to the data after it."""
        if self._heardTap is None:
            self._heardTap = Interception(self, "dataReceived", self._heardOnce)

    def _stopListening(self) -> tuple[Deferred[bool], ...]:
        if self._heardTap is not None:
            self._heardTap.undo()
            self._heardTap = None
        if waiters := self._heardWaiters:
            self._heardWaiters = ()
        return waiters

    def _heardOnce(self, dataReceived: Callable[[bytes], object], data: bytes) -> object:
        watch = self._idleWatch
        if not data or watch is None:
            return dataReceived(data)
        waiters = self._stopListening()
        window = self.failureDetector.window
        if window and self._firstPingAt > _NEVER:
            # After a stall of our own, the delay says nothing about the peer.
            if watch.timer.resumedAt < self._firstPingAt:
                self._replyDelays = (*self._replyDelays, watch.now() - self._firstPingAt)[-window:]
            self._firstPingAt = _NEVER
        try:
            return dataReceived(data)
        finally:
            for waiter in waiters:
                waiter.callback(self._idleWatch is watch)

    def _standingVerdict(self, watch: Watch | None) -> HeartbeatTimeout | None:
        """The latest verdict, unless the connection was kept and the peer has spoken since."""
        if watch and watch.started and watch.lastRead >= self._judgedAt and not watch.closing():
            return None
        return self._heartbeatVerdict

    def _declareDead(self, watch: Watch) -> None:
        self._judgedAt = watch.now()
        verdict = HeartbeatTimeout(self._judgedAt - watch.lastRead, self.failureDetector)

        def explain(connectionLost: Callable[[Failure], object], reason: Failure) -> object:
            lost.undo()
            standing = self._standingVerdict(self._idleWatch)
            return connectionLost(reason if standing is None else Failure(standing))

        if self._heartbeatVerdict is None:
            lost = Interception(self, "connectionLost", explain)
        self._heartbeatVerdict = verdict
        watch.expectClose()
        self._tellDead(verdict)
        if self._idleWatch is watch:
            self._runHandler(self.peerDead, Failure(verdict))

    def _tellDead(self, verdict: HeartbeatTimeout | None) -> None:
        if waiters := self._deadWaiters:
            self._deadWaiters = ()
            for waiter in waiters:
                waiter.callback(verdict)

    def _deathAt(self, watch: Watch) -> float:
        heard = watch.lastRead
        if heard >= self._firstPingAt or heard < self._judgedAt:
            return inf
        since = heard if heard > self._excusedUntil else self._excusedUntil
        return self.failureDetector.deadline(
            since, self._firstPingAt, self.pingInterval, self._replyDelays
        )

    # What a Watch asks of its listener

    def _startWatch(self, watch: Watch, delay: float = inf) -> None:
        interval = self.pingInterval
        try:
            self.failureDetector.check(interval)
            sound = SHORTEST <= interval < inf
        except (AttributeError, TypeError):
            sound = False
        if not sound:
            self._checkSettings()
        if getattr(self.sendPing, "__func__", None) is HeartbeatProtocol.sendPing:
            raise TypeError(f"{type(self).__name__} must define sendPing")
        wait = _spread(interval)
        IdleStateProtocol._startWatch(self, watch, wait)
        if self._heartbeatEnded:  # this instance has had a connection before
            self._excusedUntil = self._judgedAt = _NEVER
            self._heartbeatVerdict, self._replyDelays = None, ()
        self._heartbeatEnded = False
        self._firstPingAt, self._timedPingAt = _NEVER, None
        self._lastPingAt, self._nextPingAt = watch.lastRead, watch.lastRead + wait
        if self._heardWaiters:
            self._listenOnce()
        if self._pingOnStart:
            self._pingOnStart = False
            self.pingNow()

    def _watchEnded(self, watch: Watch) -> None:
        IdleStateProtocol._watchEnded(self, watch)
        if self._heartbeatVerdict is not None:
            self._heartbeatVerdict = self._standingVerdict(watch)
        self._heartbeatEnded = True
        if self._heardTap or self._heardWaiters or self._deadWaiters:
            for waiter in self._stopListening():
                waiter.callback(False)
            self._tellDead(None)

    def _nextAlarm(self, watch: Watch) -> float:
        if self.readerIdleTime or self.writerIdleTime or self.allIdleTime:
            return min(super()._nextAlarm(watch), self._deathAt(watch))
        return self._deathAt(watch)  # the usual case, which runs twice for every ping

    def _raiseAlarms(self, watch: Watch) -> None:
        if self._deathAt(watch) <= watch.now() and watch.usable():
            self._declareDead(watch)
        super()._raiseAlarms(watch)

    def _nextChore(self, watch: Watch, now: float) -> float:
        interval, heard = self.pingInterval, watch.lastRead
        if heard < self._firstPingAt:
            # Look again at the usual time, but give a ping that is still unanswered its interval.
            return self._nextPingAt if self._nextPingAt > now else self._lastPingAt + interval
        both = heard if heard < watch.lastWrite else watch.lastWrite
        if both > self._lastPingAt + interval / 10:  # more than the last ping and its answer
            return both + interval
        return self._nextPingAt

    def _doChore(self, watch: Watch, now: float) -> None:
        if not watch.usable():
            return
        interval = self.pingInterval
        if 0 <= now - self._nextPingAt < interval / 4:
            self._nextPingAt += interval
        else:
            # Out of step, after traffic or a stall that other connections may have shared.
            self._nextPingAt = now + _spread(interval)
            watch.inspect()
        if watch.lastRead >= self._firstPingAt:
            self._firstPingAt = self._timedPingAt = now
            if self.failureDetector.window:
                self._listenOnce()
        self._lastPingAt = now
        self._runHandler(self.sendPing)

    def _excuse(self, watch: Watch, seconds: float, until: float) -> None:
        super()._excuse(watch, seconds, until)
        heard = watch.lastRead
        since = max(heard, self._excusedUntil)
        self._excusedUntil = max(since, min(since + seconds, until))
        if heard < self._firstPingAt < until:
            self._firstPingAt = min(self._firstPingAt + seconds, until)

    def _trustsPeer(self) -> bool:
        return self._standingVerdict(self._idleWatch) is None


def _phases() -> Iterator[float]:
    """
    Fractions that cover 0 to 1 evenly, from a random start. Each is given eight times: neighbours
    in memory that ping together halve the cost of a ping, which is mostly cache misses.
    """
    for phase in count(random(), (5**0.5 - 1) / 2):
        yield from [phase % 1] * 8


_PHASES = _phases()


def _spread(interval: float) -> float:
    """A wait that takes a connection out of step with those that were made with it."""
    return interval * (1 - next(_PHASES) / 2)
