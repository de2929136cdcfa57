"""
The one owner of a watched connection: its phase, its timer and, through `Taps`, its patches.

- Traffic only stores a timestamp. The timer wakes at the earliest moment at which something could
  be due, looks at the timestamps, and sets itself again.
- No alarm is raised at first sight. The reactor runs timers before reads, so the monitor lets it
  poll once more, and then asks whether the silence has an excuse: a pause, or a backlog that the
  peer is working through. Our own stalls are the wheel's to allow for.
- No error in a user's handler, detector or setting ends the watching.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Coroutine
from enum import Enum
from math import inf
from random import randrange
from typing import Any

from twisted.internet.defer import Deferred, ensureDeferred, succeed
from twisted.internet.error import ConnectionClosed
from twisted.python.failure import Failure

from heartbeat_tw._connection import rules
from heartbeat_tw._connection.closing import Closer, explainLoss
from heartbeat_tw._connection.detectors import MissedPings
from heartbeat_tw._connection.droplog import finishEarly, log, logDrop, summaries
from heartbeat_tw._connection.events import HeartbeatTimeout, IdleEvent, IdleState, IdleTimeout
from heartbeat_tw._connection.outflow import Outflow
from heartbeat_tw._connection.patching import Patch
from heartbeat_tw._connection.rules import Silence, inStep, pingDue, spread
from heartbeat_tw._connection.settings import SHORTEST
from heartbeat_tw._connection.stats import COUNTERS
from heartbeat_tw._connection.taps import Taps
from heartbeat_tw._connection.usage import Usage
from heartbeat_tw._connection.validation import checkSettings
from heartbeat_tw._scheduling import Waiters
from heartbeat_tw._timer import HashedWheelTimer, sharedTimer


class Phase(Enum):
    """A connection goes through these in order, though it may skip some."""

    NEW = "not yet connected"
    CONNECTING = "in makeConnection, which may still change the settings and the timer"
    OPEN = "watched"
    CLOSING = "no more events or pings; the timer sees the close through"
    ENDED = "no timer"


NEW, CONNECTING, OPEN, CLOSING, ENDED = Phase

# The silences that a monitor times: those of the idle events, and for the detector the ones since
# the peer was heard and since the first unanswered ping.
READER, WRITER, ALL, HEARD, PINGED = "readerIdle", "writerIdle", "allIdle", "heard", "pinged"

BACKED_UP = 1 << 18  # bytes of our output that wait in this process
SPARE_ANSWERS = 16  # pings that are answered behind that, until the peer reads again
RETRY = 1.0  # seconds until the next look, after one that failed

_counters = COUNTERS
_fallback = MissedPings(3)
_turn = randrange(1 << 20)


class Monitor(Taps):
    """
    Times are on `timer.monotonic()`, and a period that is off is infinite.

    @ivar _silences: By kind, those that have had an event, an excuse or a new period.
    @ivar _pausedAt: From when a pause, of reading or of the heartbeat, is still to be excused.
    @ivar _firstPingAt: The first ping of the latest silence. A read from then on has answered it.
    @ivar _plannedPingAt: The next ping, if there is no other traffic.
    @ivar _timedPingAt: The ping that the next pong answers.
    @ivar _event: The idle event that a close would now be put down to, with `lastRead` as it was.
    @ivar _verdict: The latest, made at `_judgedAt`. It stands until the peer is heard again.
    @ivar _reason: Why this end dropped the connection; fixed once it is closing.
    @ivar _answers: How many pings were answered since `_answersFrom`, a `lastWrite`.
    """

    __slots__ = (
        "_allTime", "_answers", "_answersFrom", "_call", "_closer", "_deadWaiters", "_delays",
        "_detector", "_driver", "_event", "_firstPingAt", "_grace", "_handshaking", "_heardWaiters",
        "_interval", "_judgedAt", "_lastPingAt", "_listening", "_lookingAgain", "_outflow",
        "_pausedAt", "_pauses", "_pingWanted", "_pings", "_plannedPingAt", "_readerTime",
        "_readingPaused", "_reason", "_silences", "_startedAt", "_timedPingAt", "_trapped",
        "_usage", "_verdict", "_writerTime", "phase", "timer",
    )  # fmt: skip

    timer: HashedWheelTimer

    def __init__(self) -> None:
        Taps.__init__(self)
        self.phase = NEW
        self._interval = inf
        self._firstPingAt = self._timedPingAt = self._judgedAt = self._answersFrom = -inf
        self._pauses = self._answers = 0
        self._pings = self._handshaking = self._pingWanted = self._lookingAgain = False
        self._readingPaused = False
        self._call: Any = None
        self._trapped: tuple[str, ...] = ()
        self._delays: tuple[float, ...] = ()
        self._silences: dict[str, Silence] | None = None
        self._event: tuple[IdleEvent, float] | None = None
        self._verdict: HeartbeatTimeout | None = None
        self._reason: HeartbeatTimeout | IdleTimeout | None = None
        self._outflow: Outflow | None = None
        self._closer: Closer | None = None
        self._usage: Usage | None = None
        self._listening: Patch | None = None
        self._heardWaiters: Waiters[bool] | None = None
        self._deadWaiters: Waiters[HeartbeatTimeout | None] | None = None

    # From the start to the end

    def connect(self, protocol: Any, transport: Any, makeConnection: Callable[..., object]) -> None:
        """Call `makeConnection(transport)`, and watch the connection that it makes."""
        self._driver = driver = protocol._heartbeatDriver
        self._pings, self._handshaking = driver.pings, driver.handshake
        self.phase = CONNECTING
        _counters.watched += 1
        # Tap first and start afterwards: connectionMade may pause, close or change the settings.
        self._tap(protocol, transport)
        try:
            driver.attach(protocol, self)
            makeConnection(transport)
        finally:
            if self.phase is not ENDED:
                try:
                    self._start()
                except Exception:
                    self.detach()
                    transport.loseConnection()  # rather than keep a connection that nothing watches
                    raise

    def _start(self) -> None:
        protocol = self.protocol
        try:
            self._readSettings()
            if self._interval < inf:
                self._detector.check(protocol.pingInterval)
            if protocol.tcpKeepalive is not None:
                protocol.tcpKeepalive.apply(self.wire)
            self.timer = protocol.idleTimer or sharedTimer()
            self._clock = self.timer.monotonic
        except (AttributeError, TypeError):
            checkSettings(protocol)
            raise
        self._systemTime = self._clock is _monotonic
        self.lastRead = self.lastWrite = self._startedAt = self._pausedAt = now = self._now()
        if self.phase is CLOSING:
            self._superviseClose()
            return
        self.phase = OPEN
        if self._pings:
            if not hasattr(protocol, "sendPing"):
                raise TypeError(f"{type(protocol).__name__} must define sendPing")
            self._lastPingAt, self._plannedPingAt = now, now + self._spread()
            if self._heardWaiters is not None:
                self._listen()
            if self._pingWanted:
                self.pingNow()
        self._reschedule()

    def _readSettings(self) -> None:
        """Take the settings as they now are, or raise and keep those from before."""
        protocol = self.protocol
        reader = protocol.readerIdleTime or inf
        writer = protocol.writerIdleTime or inf
        both = protocol.allIdleTime or inf
        grace = protocol.closeGrace
        setting = protocol.pingInterval if self._pings else None
        interval = inf if setting is None else setting
        # This runs at every look, so the checks that name the fault wait until there is one.
        if not (
            reader >= SHORTEST and writer >= SHORTEST and both >= SHORTEST and interval >= SHORTEST
        ) or not (0 <= grace < inf):
            checkSettings(protocol)
        if self._pings:
            self._detector = protocol.failureDetector
            if interval != self._interval and self.phase is OPEN:
                self._changeInterval(interval)
        self._readerTime, self._writerTime, self._allTime = reader, writer, both
        self._grace, self._interval = grace, interval

    def _refreshSettings(self) -> None:
        try:
            self._readSettings()
        except Exception:
            log.failure("a setting of {kind} is ignored", kind=type(self.protocol).__name__)

    def detach(self) -> None:
        """Stop watching a connection that has not ended."""
        self._ended()
        self._untap()

    def _ended(self) -> None:
        if self.phase is ENDED:
            return
        if self._verdict is not None:
            self._reason = self.reason
        self.phase = ENDED
        _counters.watched -= 1
        self._cancel()
        # This monitor refers to the protocol, so the protocol has to let go of it.
        self.protocol._heartbeatMonitor = _OVER if self._reason is None else _over(self._reason)
        if summaries and self._clock is not float:
            finishEarly(self.timer)
        if self._heardWaiters is not None or self._listening is not None:
            self._stopListening().fire(False)
        if self._deadWaiters is not None:
            self._deadWaiters.fire(None)

    def patch(self, owner: object, name: str, hook: Callable[..., Any]) -> None:
        if self.phase is not ENDED:
            Taps.patch(self, owner, name, hook)

    def _trap(self, owner: object, name: str, hook: Callable[..., Any]) -> None:
        """Patch a method, unless that was done before."""
        if name not in self._trapped:
            self._trapped += (name,)
            self.patch(owner, name, hook)

    # The timer

    def __call__(self) -> None:
        """The monitor is its own callback, which saves a bound method for each connection."""
        self._call = None
        try:
            if self.phase is OPEN:
                self._look()
            else:
                self._lookAtClose()
        finally:
            if self._call is None and self.phase is OPEN and self._lookingAgain:
                self._call = self.timer.callLater(RETRY, self)

    def _look(self) -> None:
        again, self._lookingAgain = self._lookingAgain, True
        self._refreshSettings()
        if again:
            self._inspect()
            self._raiseAlarm()
            if self.phase is not OPEN:
                return
        now = self._now()
        if self._nextAlarm(now) <= now:
            self._cancel()
            self._call = self.timer.callLater(0, self)
            return
        if self._nextPing(now) <= now:
            self._ping(now)
        self._lookingAgain = False
        self._reschedule()

    def _reschedule(self) -> None:
        if self.phase is OPEN and not self._lookingAgain:  # or that look will do it
            self._cancel()
            now = self._now()
            alarm, ping = self._nextAlarm(now), self._nextPing(now)
            delay = (alarm if alarm < ping else ping) - now
            if delay < inf:
                self._call = self.timer.callLater(delay if delay > 0 else 0.0, self)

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

    # Silences

    def _activity(self, kind: str) -> float:
        if kind is HEARD:
            return self._startedAt if self._handshaking else self.lastRead
        if kind is PINGED:
            return self._firstPingAt
        if kind is READER or (kind is ALL and self.lastRead > self.lastWrite):
            return self.lastRead
        return self.lastWrite

    def _silence(self, kind: str) -> Silence:
        return rules.current(self._silences and self._silences.get(kind), self._activity(kind))

    def _record(self, kind: str, silence: Silence) -> None:
        if self._silences is None:
            self._silences = {}
        self._silences[kind] = silence

    def _dueAt(self, kind: str, limit: float, now: float) -> float:
        """When a silence reaches `limit`. If that is after `now`, it may prove to be later."""
        if limit == inf or (self._pauses and kind is not WRITER):
            return inf
        since, allowed = self._activity(kind), limit
        if self._silences is not None:
            silence = self._silences.get(kind)
            if silence is not None and silence.activity == since:
                since, allowed = silence.since, limit + silence.excused
        due = since + allowed
        if kind is WRITER or due > now:  # our own writing has no excuse
            return due
        due = self.timer.deadlineFor(since, allowed)
        # While reading is paused the deadline keeps receding, and need not be chased closely.
        return max(due, self._pausedAt + limit / 4) if self._readingPaused else due

    def _nextAlarm(self, now: float) -> float:
        """When a handler is next due, if there is no more traffic."""
        due = self._deathAt(now) if self._interval < inf else inf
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
        if self._interval < inf and self._deathAt(now) <= now:
            if self.usable():
                self._declareDead(now)
            return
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

    # Excuses

    def _excuse(self, began: float, ended: float) -> None:
        """The time from `began` to `ended` was not the peer's silence."""
        ranFor = self.timer.ranFor
        after = ranFor(ended)
        for kind in (READER, ALL, HEARD, PINGED) if self._pings else (READER, ALL):
            silence = self._silence(kind)
            if -inf < silence.since < ended:
                seconds = ranFor(max(began, silence.since)) - after
                self._record(kind, rules.excused(silence, seconds, ranFor(silence.since) - after))

    def _excusePause(self) -> None:
        """Bring the account of pauses up to now. Call it before one begins or ends."""
        now = self._now()
        if self.phase is OPEN and (self._pauses or self._readingPaused):
            self._excuse(self._pausedAt, now)
        self._pausedAt = now

    def _paused(self) -> None:
        if not self._readingPaused and (self.phase is OPEN or self.phase is CONNECTING):
            self._excusePause()
            self._readingPaused = True
            resume = "startReading" if self._onSocket else "resumeProducing"
            self._trap(self.wire, resume, self._resumed)

    def _resumed(self, resume: Callable[[], object]) -> object:
        if self._readingPaused:
            self._excusePause()
            self._readingPaused = False
            self._reschedule()
        return resume()

    def pause(self) -> None:
        if self.phase is not ENDED:
            self._excusePause()
            self._pauses += 1

    def resume(self) -> None:
        if self._pauses:
            self._excusePause()
            self._pauses -= 1
            if self._pingWanted:
                self.pingNow()
            self._reschedule()

    def _inspect(self) -> None:
        """Bring the timestamps and excuses up to date with what no tap can see."""
        stuck = False
        if self._onSocket:
            outflow = self._outflow or Outflow()
            outflow.sample(self.wire)
            if outflow.backlog or outflow.heldFor:  # else the next sample needs nothing from it
                self._outflow = outflow
            stuck = outflow.stuck
            movedAt = self._now() - outflow.stillFor
            if outflow.drained:
                self.lastRead = max(self.lastRead, movedAt)
            elif outflow.heldFor and not outflow.backlog:  # it came and went between two samples
                self._excuse(movedAt - outflow.heldFor, movedAt)
            if outflow.drained or (outflow.heldFor and outflow.moved):
                self.lastWrite = max(self.lastWrite, movedAt)
        else:
            self._followUpgrade()
        if self._readingPaused and not stuck and not self._disconnecting():
            self._excusePause()

    # Pings

    def _spread(self) -> float:
        global _turn
        _turn += 1
        return spread(self._interval, _turn)

    def _changeInterval(self, interval: float) -> None:
        self._plannedPingAt = self._lastPingAt + interval
        if interval == inf or self._interval == inf:  # no ping from before is held against the peer
            self._firstPingAt = -inf

    def _nextPing(self, now: float) -> float:
        if not self._pings or self._pauses or self._handshaking:
            return inf
        return pingDue(
            self.lastRead, self.lastWrite, self._firstPingAt, self._lastPingAt,
            self._plannedPingAt, self._interval, now,
        )  # fmt: skip

    def pingNow(self) -> None:
        """Ping at once, or as soon as that is allowed."""
        if self.phase is OPEN and not (self._pauses or self._handshaking):
            self._pingWanted = False
            self._refreshSettings()
            self._ping(self._now())
            self._reschedule()
        elif self.phase is not ENDED:
            self._pingWanted = True

    def handshakeDone(self) -> None:
        """Pings may go out from now on."""
        if self._handshaking:
            self._handshaking = False
            if self.phase is OPEN:
                now = self._now()
                self._lastPingAt, self._plannedPingAt = now, now + self._spread()
                if self._pingWanted:
                    self.pingNow()
                self._reschedule()

    def _ping(self, now: float) -> None:
        if not self.usable():
            return
        if inStep(self._plannedPingAt, self._interval, now):
            self._plannedPingAt += self._interval
        else:  # after traffic or a stall, which other connections may have shared
            self._plannedPingAt = now + self._spread()
            self._inspect()
        if self.lastRead >= self._firstPingAt:
            self._firstPingAt = self._timedPingAt = now
            if getattr(self._detector, "window", 0):
                self._listen()
        self._lastPingAt = now
        _counters.pings += 1
        self._tapHeartbeats()
        self._setPinging(True)
        running = self._run(self._driver.ping, self.protocol)
        self._setPinging(False)
        self._wrote = False
        if running is not None:
            running.addCallbacks(self._pingAnswered, self._pingFailed, (now,))

    def _setPinging(self, pinging: bool) -> None:
        self._pinging = pinging
        if self._usage is not None:
            self._usage.pinging = pinging

    def _pingAnswered(self, result: object, sentAt: float) -> None:
        # A ping that waited for something, wrote, and ended with nothing heard has only been sent.
        if self.phase is OPEN and (self.lastRead >= sentAt or not self._wrote):
            self.lastRead = self._now()
            self._timedPingAt = sentAt
            self.pongReceived()

    def _pingFailed(self, failure: Failure) -> None:
        if self.phase is OPEN and not failure.check(ConnectionClosed):
            log.failure("{kind}.sendPing failed", failure, kind=type(self.protocol).__name__)

    def pongReceived(self) -> None:
        """The read in progress is the answer to our ping."""
        self.heartbeatReceived()
        if self._timedPingAt > -inf and self.phase is not ENDED:
            self.protocol.roundTripTime = seconds = self._now() - self._timedPingAt
            self._timedPingAt = -inf
            _counters.roundTrip(seconds)

    def pingReceived(self) -> bool:
        """The read in progress is the peer's ping. Whether to answer it, with the next write."""
        self.heartbeatReceived()
        if not self._onSocket or self.phase is not OPEN:
            return True
        wire = self.wire
        if wire._tempDataLen + len(wire.dataBuffer) - wire.offset < BACKED_UP:
            self._tapHeartbeats()
            # Only the first of a read goes at once: many are cheaper to send together.
            self._answering = self.lastWrite <= self.lastRead
            return True
        if self._answersFrom != self.lastWrite:
            self._answersFrom, self._answers = self.lastWrite, 0
        self._answers += 1
        return self._answers <= SPARE_ANSWERS

    # Use

    def heartbeatReceived(self) -> None:
        """The read in progress is no use of the connection, unless `used` is called as well."""
        if self._usage is not None:
            self._usage.marked = True

    def used(self) -> None:
        """The connection is being used for more than heartbeats."""
        if self._usage is not None:
            self._usage.used()

    def trackUse(self) -> None:
        """Keep `lastUse` from now on, at some cost to each message."""
        if self._usage is None and self.phase is OPEN:
            self._tapHeartbeats()
            self._usage = usage = Usage(self._clock)
            self.patch(self.protocol, "dataReceived", usage.dataReceived)
            self.patch(self.transport, "write", usage.write)
            self.patch(self.transport, "writeSequence", usage.writeSequence)

    @property
    def lastUse(self) -> float:
        """The last traffic that was no heartbeat; or, without `trackUse`, the last of any kind."""
        return self._activity(ALL) if self._usage is None else self._usage.lastUse

    # Verdicts

    def _deathAt(self, now: float) -> float:
        if self._handshaking:
            if self._verdict is not None:
                return inf
            began = self._startedAt
            return self._dueAt(HEARD, self._ask(began, began + self._interval) - began, now)
        heard, pinged = self.lastRead, self._firstPingAt
        if heard >= pinged or heard < self._judgedAt:
            return inf
        due = self._ask(heard, pinged)
        if due > now:
            return due
        # The detector is not shown the stalls and excuses from before the first ping.
        quiet = self.timer.ranFor(heard) - self.timer.ranFor(pinged)
        quiet -= self._silence(HEARD).excused - self._silence(PINGED).excused
        if pinged - quiet > heard + 1e-3:
            due = self._ask(pinged - max(quiet, 0.0), pinged)
        return self._dueAt(PINGED, due - pinged, now)

    def _ask(self, heard: float, pinged: float) -> float:
        """The detector's deadline; or, if it fails, the default detector's."""
        try:
            due: float = self._detector.deadline(heard, pinged, self._interval, self._delays)
            if due > -inf:
                return due
            raise ValueError(f"deadline() must give a time, not {due!r}")
        except Exception:
            log.failure("{detector} failed", detector=type(self._detector).__name__)
            return _fallback.deadline(heard, pinged, self._interval, ())

    def _declareDead(self, now: float) -> None:
        if self._verdict is None:
            self._explainLoss()
        self._judgedAt = now
        self._verdict = verdict = HeartbeatTimeout(now - self._activity(HEARD), self._detector)
        self._expectClose()
        if self._deadWaiters is not None:
            self._deadWaiters.fire(verdict)
        if self.phase is not ENDED:
            handler = self.protocol.peerDead
            running = self._run(handler, Failure(verdict))
            if running is not None:
                running.addErrback(self._failed, handler)

    @property
    def reason(self) -> HeartbeatTimeout | IdleTimeout | None:
        """Why this end dropped the connection; or, while it is open, the verdict that stands."""
        if self.phase is not OPEN:
            return self._reason
        return self._verdict if self._handshaking or self.lastRead < self._judgedAt else None

    def whenDead(self) -> Deferred[HeartbeatTimeout | None]:
        reason = self.reason
        if isinstance(reason, HeartbeatTimeout):
            return succeed(reason)
        if self.phase is ENDED:
            return succeed(None)
        if self._deadWaiters is None:
            self._deadWaiters = Waiters()
        return self._deadWaiters.add()

    def whenHeard(self) -> Deferred[bool]:
        if self.phase is ENDED:
            return succeed(False)
        if self._heardWaiters is None:
            self._heardWaiters = Waiters()
        if self.phase is OPEN or self.phase is CLOSING:
            self._listen()
        return self._heardWaiters.add()

    def _listen(self) -> None:
        """Notice the next data, at no cost to the data after it."""
        if self._listening is None:
            self._listening = Patch(self.protocol, "dataReceived", self._heard)

    def _stopListening(self) -> Waiters[bool]:
        if self._listening is not None:
            self._listening.undo()
        waiters = self._heardWaiters or _NOBODY
        self._listening = self._heardWaiters = None
        return waiters

    def _heard(self, dataReceived: Callable[[bytes], object], data: bytes) -> object:
        if not data:
            return dataReceived(data)
        waiters, pinged = self._stopListening(), self._firstPingAt
        window = getattr(self._detector, "window", 0)
        if window and pinged > -inf:
            # After a stall or a pause of our own, the delay says nothing about the peer.
            if self.timer.resumedAt < pinged and self._pausedAt <= pinged and not self._pauses:
                self._delays = (*self._delays, self._now() - pinged)[-window:]
            self._firstPingAt = -inf
        try:
            return dataReceived(data)
        finally:
            if waiters is not _NOBODY:
                waiters.fire(self.phase is not ENDED)

    # Closing

    def usable(self) -> bool:
        """Connected, and nobody has begun to close it. A close that began elsewhere is taken over."""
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
            self._driver.close(self.protocol, self.transport, self._reason)

    def _expectClose(self) -> None:
        """See any close through from now on: a handler may begin one much later."""
        self._trap(self.transport, "loseConnection", self._closing)
        self._trap(self.transport, "abortConnection", self._closing)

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
                if self._verdict is None:
                    self._explainLoss()
            self.phase, self._reason = CLOSING, reason
            self._refreshSettings()
            self._superviseClose()
            if reason is not None:
                _counters.drops[reason.cause] += 1
                logDrop(self.timer, self.transport, reason)

    def _explainLoss(self) -> None:
        explainLoss(self.protocol, self)
        receiver = self._currentReceiver()  # after an upgrade, it is the one that will be told
        if receiver is not self.protocol and self._onSocket:
            explainLoss(receiver, self)

    def _superviseClose(self) -> None:
        self._cancel()
        closer = Closer(
            self.wire, self._onSocket, self.timer, self._grace, self._reason is not None
        )
        self._closer = closer
        if self._onSocket:
            self.patch(self.wire, "doWrite", closer.doWrite)
        self._call = self.timer.callLater(closer.wait(), self)

    def _lookAtClose(self) -> None:
        closer = self._closer
        assert closer is not None
        patience = min(self._readerTime, self._allTime, self._interval)
        if closer.look(alive=self.timer.ranFor(self.lastRead) < patience):
            self._call = self.timer.callLater(closer.wait(), self)
        else:
            if not closer.isOrderly():
                _counters.aborts += 1
            closer.force(self.protocol)


def _over(reason: HeartbeatTimeout | IdleTimeout | None) -> Monitor:
    """What a protocol keeps of a connection that has ended."""
    monitor = Monitor()
    monitor.phase, monitor._reason = ENDED, reason
    return monitor


_monotonic = time.monotonic
_OVER = _over(None)
_NOBODY: Waiters[bool] = Waiters()


def monitorOf(protocol: Any) -> Monitor:
    """The monitor of an `IdleStateProtocol`'s present or latest connection, or else of its first."""
    monitor: Monitor | None = protocol._heartbeatMonitor
    if monitor is None:
        monitor = protocol._heartbeatMonitor = Monitor()
    return monitor


def watch(protocol: Any, transport: Any, makeConnection: Callable[..., object]) -> None:
    """Call `makeConnection(transport)` with the connection watched."""
    monitor: Monitor | None = protocol._heartbeatMonitor
    if monitor is None or monitor.phase is not NEW:
        if monitor is not None and monitor.phase is not ENDED:
            if monitor._clock is float:  # reached through super(), from one that is watching
                makeConnection(transport)
                return
            monitor.detach()
        monitor = protocol._heartbeatMonitor = Monitor()
    monitor.connect(protocol, transport, makeConnection)
