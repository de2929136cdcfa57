# cython: binding=False
"""
The one owner of a watched connection: its phase, its timer and, through its bases, its patches.

- Traffic only stores a timestamp. The timer wakes at the earliest moment at which something could
  be due, looks at the timestamps, and sets itself again.
- No alarm is raised at first sight. The reactor runs timers before reads, so the monitor lets it
  poll once more, and then asks whether the silence has an excuse.
- No error in a user's handler, detector or setting ends the watching.
"""

import time
from collections.abc import Callable, Coroutine
from math import inf
from typing import Any

from twisted.internet.defer import Deferred, ensureDeferred
from twisted.internet.error import ConnectionClosed
from twisted.python.failure import Failure

from heartbeat_tw._connection import rules
from heartbeat_tw._connection.closing import Closer, explainLoss
from heartbeat_tw._connection.droplog import finishEarly, log, logDrop, summaries
from heartbeat_tw._connection.events import HeartbeatTimeout, IdleEvent, IdleState, IdleTimeout
from heartbeat_tw._connection.rules import (
    ALL,
    CLOSING,
    CONNECTING,
    ENDED,
    NEW,
    OPEN,
    READER,
    WRITER,
)
from heartbeat_tw._connection.settings import SHORTEST
from heartbeat_tw._connection.silences import Silences
from heartbeat_tw._connection.stats import COUNTERS
from heartbeat_tw._connection.validation import IDLE_CHECKS, checkSettings
from heartbeat_tw._timer import sharedTimer

RETRY = 1.0  # seconds until the next look, after one that failed

_monotonic = time.monotonic
_ended: dict[type, "IdleMonitor"] = {}


class IdleMonitor(Silences):
    """
    Watches the connection of an `IdleStateProtocol`. A period that is off is infinite.

    @ivar _looking: A look is under way, or waits for the reactor to poll. It will set the timer.
    @ivar _event: The idle event that a close would now be put down to, with `lastRead` as it was.
    @ivar _reason: Why this end dropped the connection; fixed once it is closing.
    """

    __slots__ = (
        "_allTime", "_call", "_closer", "_event", "_explained", "_grace", "_looking",
        "_readerTime", "_reason", "_writerTime",
    )  # fmt: skip

    def _clear(self) -> None:
        Silences._clear(self)
        self._looking = self._explained = False
        self._call: Any = None
        self._event: tuple[IdleEvent, float] | None = None
        self._reason: HeartbeatTimeout | IdleTimeout | None = None

    # From the start to the end

    def _connect(
        self, protocol: Any, transport: Any, makeConnection: Callable[..., object]
    ) -> None:
        self.phase = CONNECTING
        COUNTERS.watched += 1
        # Tap first and start afterwards: connectionMade may pause, close or change the settings.
        self._tap(protocol, transport)
        try:
            self._attach()
            makeConnection(transport)
        finally:
            if self.phase is not ENDED:
                try:
                    self._start()
                except Exception:
                    self._detach()
                    transport.loseConnection()  # rather than keep a connection that nothing watches
                    raise

    def _attach(self) -> None:
        """The protocol is about to be connected."""

    def _start(self) -> None:
        protocol = self.protocol
        try:
            self._readSettings()
            if protocol.tcpKeepalive is not None:
                protocol.tcpKeepalive.apply(self.wire)
            self.timer = protocol.idleTimer or sharedTimer()
            self._clock = self.timer.monotonic
        except (AttributeError, TypeError):
            self._checkSettings()
            raise
        self._systemTime = self._clock is _monotonic
        self.lastRead = self.lastWrite = self._pausedAt = now = self._now()
        if self.phase is CLOSING:
            self._superviseClose()
        else:
            self.phase = OPEN
            self._opened(now)

    def _opened(self, now: float) -> None:
        delay = self._readerTime if self._readerTime < self._writerTime else self._writerTime
        if self._allTime < delay:
            delay = self._allTime
        if delay < inf:
            self._call = self.timer.callLater(delay, _wake, self)

    def _readSettings(self) -> None:
        """Take the settings as they now are, or raise and keep those from before."""
        protocol = self.protocol
        reader = protocol.readerIdleTime or inf
        writer = protocol.writerIdleTime or inf
        both = protocol.allIdleTime or inf
        grace = protocol.closeGrace
        # This runs at every look, so the checks that name the fault wait until there is one.
        if not (reader >= SHORTEST and writer >= SHORTEST and both >= SHORTEST and grace >= 0):
            self._checkSettings()
        self._readerTime, self._writerTime, self._allTime = reader, writer, both
        self._grace = grace

    def _checkSettings(self) -> None:
        checkSettings(self.protocol, IDLE_CHECKS)

    def _refreshSettings(self) -> None:
        try:
            try:
                self._readSettings()
            except (AttributeError, TypeError):
                self._checkSettings()
                raise
        except Exception:
            log.failure("a setting of {kind} is ignored", kind=type(self.protocol).__name__)

    def _end(self) -> None:
        if self.phase is ENDED:
            return
        if self._explained and self.phase is OPEN:
            self._reason = self._standingVerdict()
        self.phase = ENDED
        COUNTERS.watched -= 1
        self._cancel()
        # This monitor refers to the protocol, so the protocol has to let go of it.
        remains = _ended.get(type(self)) if self._reason is None else None
        self.protocol._heartbeatMonitor = remains or self._remains()
        if summaries and self._clock is not float:
            finishEarly(self.timer)

    def _remains(self) -> "IdleMonitor":
        """A monitor that has ended for the same reason, and refers to nothing else."""
        monitor = type(self)()
        monitor.phase, monitor._reason = ENDED, self._reason
        if self._reason is None:
            _ended[type(self)] = monitor
        return monitor

    # The timer

    def wake(self) -> None:
        self._call = None
        try:
            if self.phase is OPEN:
                self._look()
            else:
                self._lookAtClose()
        finally:
            if self._call is None and self.phase is OPEN and self._looking:
                self._call = self.timer.callLater(RETRY, _wake, self)

    def _look(self) -> None:
        again, self._looking = self._looking, True
        self._refreshSettings()
        if again:
            self._inspect()
            self._raiseAlarm()
            if self.phase is not OPEN:
                return
        now = self._now()
        if self._nextAlarm(now) <= now:
            self._cancel()
            self._call = self.timer.callLater(0, _wake, self)
            return
        self._pingIfDue(now)
        self._looking = False
        self._reschedule()

    def _reschedule(self) -> None:
        if self.phase is OPEN and not self._looking:
            self._cancel()
            now = self._now()
            delay = self._nextLook(now) - now
            if delay < inf:
                self._call = self.timer.callLater(delay if delay > 0 else 0.0, _wake, self)

    def _nextLook(self, now: float) -> float:
        return self._nextAlarm(now)

    def _pingIfDue(self, now: float) -> None:
        """Unlike an alarm, a ping needs no second look."""

    def _cancel(self) -> None:
        if self._call is not None:
            self._call.cancel()
            self._call = None

    def _run(self, handler: Callable[..., object], argument: object) -> Deferred[Any] | None:
        """Call a user's code. If it has not finished, return a `Deferred` of its result."""
        try:
            result = handler(argument)
        except BaseException:  # as the reactor does
            log.failure("{handler} failed", handler=handler)
            return None
        if result is None or not isinstance(result, Deferred | Coroutine):
            return None
        running: Deferred[Any] = ensureDeferred(result)
        if running.called and not running.paused:
            running.addErrback(self._failed, handler)
            return None
        return running

    def _failed(self, failure: Failure, handler: object) -> None:
        if self.phase is OPEN or not failure.check(ConnectionClosed):
            log.failure("{handler} failed", failure, handler=handler)

    # Idle events

    def _nextAlarm(self, now: float) -> float:
        """When a handler is next due, if there is no more traffic."""
        due = inf
        if self._readerTime < inf:
            due = min(due, self._dueAt(READER, self._readerTime, now))
        if self._writerTime < inf:
            due = min(due, self._dueAt(WRITER, self._writerTime, now))
        if self._allTime < inf:
            due = min(due, self._dueAt(ALL, self._allTime, now))
        return due

    def _raiseAlarm(self) -> None:
        """Only the most overdue: what its handler does can put off the others."""
        now = self._now()
        periods = {READER: self._readerTime, WRITER: self._writerTime, ALL: self._allTime}
        kind, soonest = READER, inf
        for each, period in periods.items():
            due = self._dueAt(each, period, now)
            if due < soonest:
                kind, soonest = each, due
        if soonest <= now and self.usable():
            silence = self._silence(kind)
            self._record(kind, rules.reported(silence, soonest, periods[kind], now))
            self._report(IdleEvent(IdleState(kind), not silence.reported, now - silence.activity))

    def _report(self, event: IdleEvent) -> None:
        before, self._event = self._event, (event, self.lastRead)
        self._expectClose()
        handler = getattr(self.protocol, event.state.value)
        running = self._run(handler, event)
        if running is None:
            self._handled(None, event, before)
        else:
            running.addErrback(self._failed, handler).addCallback(self._handled, event, None)

    def _handled(self, result: object, event: IdleEvent, before: Any) -> None:
        """Once its handler is done, only `readerIdle` still explains a close."""
        if event.state is not IdleState.READER_IDLE and self._event and self._event[0] is event:
            self._event = before

    def restartIdle(self, kinds: list[str]) -> None:
        """The times of these idle events have changed, and count from now."""
        if self.phase is OPEN:
            self._refreshSettings()
            for kind in READER, WRITER, ALL:
                if kind in kinds:
                    self._record(kind, rules.restarted(self._silence(kind), self._now()))
            self._reschedule()

    # Closing

    @property
    def reason(self) -> HeartbeatTimeout | IdleTimeout | None:
        """Why this end dropped the connection; or, while it is open, the verdict that stands."""
        return self._standingVerdict() if self.phase is OPEN else self._reason

    def _standingVerdict(self) -> HeartbeatTimeout | None:
        return None

    def usable(self) -> bool:
        """Connected, and not closing. A close that began elsewhere is taken over."""
        if self.phase is not OPEN and self.phase is not CONNECTING:
            return False
        if self._disconnecting():
            self._beginClose()
            return False
        return True

    def close(self) -> None:
        """Close in the protocol's own way, and abort if that makes no progress for `closeGrace`."""
        if self.usable():
            self._beginClose()
            self.protocol._heartbeatDriver.close(self.protocol, self.transport, self._reason)

    def _expectClose(self) -> None:
        """See any close through from now on: a handler may begin one much later."""
        self._patchOnce(self.transport, "loseConnection", self._closing)
        self._patchOnce(self.transport, "abortConnection", self._closing)

    def _closing(self, close: Callable[..., object], *args: object) -> object:
        self._beginClose()
        return close(*args)

    def _beginClose(self) -> None:
        if self.phase is CONNECTING:
            self.phase = CLOSING
        elif self.phase is OPEN:
            reason = self.reason
            if reason is None and self._event is not None and self._event[1] == self.lastRead:
                reason = IdleTimeout(self._event[0])
                self._explainLoss()
            self.phase, self._reason = CLOSING, reason
            self._refreshSettings()
            self._superviseClose()
            if reason is not None:
                COUNTERS.drops[reason.cause] += 1
                logDrop(self.timer, self.transport, reason)

    def _explainLoss(self) -> None:
        if not self._explained:
            self._explained = True
            explainLoss(self.protocol, self)
            receiver = self._currentReceiver()  # after an upgrade, that is who will be told
            if receiver is not self.protocol and self._onSocket:
                explainLoss(receiver, self)

    def _superviseClose(self) -> None:
        self._cancel()
        dropping = self._reason is not None
        self._closer = Closer(self.wire, self._onSocket, self.timer, self._grace, dropping)
        if self._onSocket:
            self.patch(self.wire, "doWrite", self._closer.doWrite)
        self._call = self.timer.callLater(self._closer.wait(), _wake, self)

    def _lookAtClose(self) -> None:
        closer = self._closer
        if closer.look(alive=self.timer.ranFor(self.lastRead) < self._patience()):
            self._call = self.timer.callLater(closer.wait(), _wake, self)
        else:
            if not closer.isOrderly():
                COUNTERS.aborts += 1
            closer.force(self.protocol)

    def _patience(self) -> float:
        """For how long after a read the peer is taken to be alive."""
        return min(self._readerTime, self._allTime)


_wake = IdleMonitor.wake  # unlike a bound method, it costs a connection no memory


def watch(
    protocol: Any, transport: Any, makeConnection: Callable[..., object], kind: type[IdleMonitor]
) -> None:
    """Call `makeConnection(transport)`, with a monitor of this `kind` on the connection."""
    monitor = protocol._heartbeatMonitor
    if monitor is None or monitor.phase is not NEW:
        if monitor is not None and monitor.phase is not ENDED:
            if monitor._clock is float:  # reached through super(), from one that is watching
                makeConnection(transport)
                return
            monitor._detach()
        monitor = protocol._heartbeatMonitor = kind()
    monitor._connect(protocol, transport, makeConnection)
