"""What a heartbeat adds to a monitor: pings, their answers, and the verdict."""

from collections.abc import Callable
from itertools import count
from math import inf
from random import randrange
from typing import Any

from twisted.internet.defer import Deferred, succeed
from twisted.internet.error import ConnectionClosed
from twisted.python.failure import Failure

from heartbeat_tw._connection.detectors import MissedPings
from heartbeat_tw._connection.droplog import log
from heartbeat_tw._connection.events import HeartbeatTimeout
from heartbeat_tw._connection.idle import IdleMonitor
from heartbeat_tw._connection.patching import Patch
from heartbeat_tw._connection.rules import (
    ALL,
    CLOSING,
    ENDED,
    HEARD,
    OPEN,
    PINGED,
    READER,
    inStep,
    pingDue,
    spread,
)
from heartbeat_tw._connection.settings import SHORTEST
from heartbeat_tw._connection.stats import COUNTERS
from heartbeat_tw._connection.usage import Usage
from heartbeat_tw._connection.validation import HEARTBEAT_CHECKS, checkSettings
from heartbeat_tw._scheduling import Waiters

NEVER = -inf  # the time of what has not happened
BACKED_UP = 1 << 18  # bytes of our output that wait in this process
SPARE_ANSWERS = 16  # pings that are answered behind that, until the peer reads again

_FALLBACK = MissedPings(3)
_turns = count(randrange(1 << 20))


class Monitor(IdleMonitor):
    """
    Watches the connection of a `HeartbeatProtocol`.

    @ivar _firstPingAt: The first ping of the latest silence. A read from then on has answered it.
    @ivar _plannedPingAt: The next ping, if there is no other traffic.
    @ivar _timedPingAt: The ping that the next pong answers.
    @ivar _pingWanted: `pingNow` was called when no ping was allowed.
    @ivar _verdict: The latest, made at `_judgedAt`. It stands until the peer is heard again.
    @ivar _answers: How many pings were answered behind a backlog since the write `_answersFrom`.
    """

    __slots__ = (
        "_answers", "_answersFrom", "_deadWaiters", "_delays", "_detector",
        "_firstPingAt", "_handshaking", "_heardWaiters", "_interval", "_judgedAt", "_lastPingAt",
        "_listening", "_openedAt", "_pingWanted", "_plannedPingAt", "_sendPing", "_timedPingAt",
        "_usage", "_verdict", "_window",
    )  # fmt: skip

    def _clear(self) -> None:
        IdleMonitor._clear(self)
        self._interval = inf
        self._firstPingAt = self._lastPingAt = self._timedPingAt = NEVER
        self._judgedAt = self._answersFrom = NEVER
        self._handshaking = self._pingWanted = False
        self._detector: Any = None
        self._delays: tuple[float, ...] = ()
        self._verdict: HeartbeatTimeout | None = None
        self._usage: Usage | None = None
        self._listening: Patch | None = None
        self._heardWaiters: Waiters[bool] | None = None
        self._deadWaiters: Waiters[HeartbeatTimeout | None] | None = None

    # From the start to the end

    def _attach(self) -> None:
        driver = self.protocol._heartbeatDriver
        self._sendPing, self._handshaking = driver.boundPing, driver.handshake
        driver.attach(self.protocol, self)

    def _readSettings(self) -> None:
        IdleMonitor._readSettings(self)
        setting, detector = self.protocol.pingInterval, self.protocol.failureDetector
        interval = inf if setting is None else setting
        if interval == self._interval and detector is self._detector and detector is not None:
            return
        if not interval >= SHORTEST:
            self._checkSettings()
        if interval < inf:
            detector.check(setting)
        self._window, self._detector = detector.window, detector
        if interval != self._interval:
            if interval == inf or self._interval == inf:  # no earlier ping counts against the peer
                self._firstPingAt = NEVER
            self._interval, self._plannedPingAt = interval, self._lastPingAt + interval

    def _checkSettings(self) -> None:
        checkSettings(self.protocol, HEARTBEAT_CHECKS)

    def _opened(self, now: float) -> None:
        if not hasattr(self.protocol, "sendPing"):
            raise TypeError(f"{type(self.protocol).__name__} must define sendPing")
        self._openedAt = now
        if self._heardWaiters is not None:
            self._listen()
        self._beginPings(now)

    def handshakeDone(self) -> None:
        """Pings may go out from now on."""
        if self._handshaking:
            self._handshaking = False
            if self.phase is OPEN:
                self._beginPings(self._now())

    def _end(self) -> None:
        IdleMonitor._end(self)
        if self._heardWaiters is not None or self._listening is not None:
            self._stopListening().fire(False)
        if self._deadWaiters is not None:
            self._deadWaiters.fire(None)

    def pause(self) -> None:
        """No ping, verdict, `readerIdle` or `allIdle` until each pause has had its `resume`."""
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

    # Pings

    def _beginPings(self, now: float) -> None:
        self._lastPingAt, self._plannedPingAt = now, now + spread(self._interval, next(_turns))
        if self._pingWanted:
            self.pingNow()
        self._reschedule()

    def _nextPing(self, now: float) -> float:
        if self._pauses or self._handshaking:
            return inf
        return pingDue(
            self.lastRead, self.lastWrite, self._firstPingAt, self._lastPingAt,
            self._plannedPingAt, self._interval, now,
        )  # fmt: skip

    def _nextLook(self, now: float) -> float:
        alarm, ping = self._nextAlarm(now), self._nextPing(now)
        return alarm if alarm < ping else ping

    def _pingIfDue(self, now: float) -> None:
        if self._nextPing(now) <= now:
            self._ping(now)

    def pingNow(self) -> None:
        """Ping at once, or as soon as that is allowed."""
        if self.phase is OPEN and not (self._pauses or self._handshaking):
            self._pingWanted = False
            self._refreshSettings()
            self._ping(self._now())
            self._reschedule()
        elif self.phase is not ENDED:
            self._pingWanted = True

    def _ping(self, now: float) -> None:
        if not self.usable():
            return
        planned = inStep(self._plannedPingAt, self._interval, now)
        if planned:
            self._plannedPingAt += self._interval
        else:  # after traffic or a stall, which other connections may have shared
            self._plannedPingAt = now + spread(self._interval, next(_turns))
        if not planned or self.lastRead < self._firstPingAt:
            self._inspect()  # there may be a backlog, and if it has moved, that is an answer
        if self.lastRead >= self._firstPingAt:
            self._firstPingAt = self._timedPingAt = now
            if self._window:
                self._listen()
        self._lastPingAt = now
        COUNTERS.pings += 1
        if self._sender is None:
            self._tapHeartbeats()
        usage, self._pinging = self._usage, True
        if usage is not None:
            usage.pinging = True
        running = self._run(self._sendPing, self.protocol)
        self._pinging = self._wrote = False
        if usage is not None:
            usage.pinging = False
        if running is not None:
            running.addCallbacks(self._pingAnswered, self._pingFailed, (now,))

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
        if self._timedPingAt > NEVER and self.phase is not ENDED:
            self.protocol.roundTripTime = seconds = self._now() - self._timedPingAt
            self._timedPingAt = NEVER
            COUNTERS.roundTrip(seconds)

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
        self._answers = min(self._answers, SPARE_ANSWERS) + 1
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

    def _activity(self, kind: str) -> float:
        if kind is HEARD:
            return self._openedAt if self._handshaking else self.lastRead
        return self._firstPingAt if kind is PINGED else IdleMonitor._activity(self, kind)

    def _excusable(self) -> tuple[str, ...]:
        return READER, ALL, HEARD, PINGED

    def _patience(self) -> float:
        return min(IdleMonitor._patience(self), self._interval)

    def _nextAlarm(self, now: float) -> float:
        idle, death = IdleMonitor._nextAlarm(self, now), self._deathAt(now)
        return idle if idle < death else death

    def _raiseAlarm(self) -> None:
        now = self._now()
        if self._deathAt(now) > now:
            IdleMonitor._raiseAlarm(self)
        elif self.usable():
            self._declareDead(now)

    def _deathAt(self, now: float) -> float:
        if self._interval == inf:
            return inf
        if self._handshaking:
            if self._verdict is not None:
                return inf
            began = self._openedAt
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
        if pinged - quiet > heard + SHORTEST:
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
            return _FALLBACK.deadline(heard, pinged, self._interval, ())

    def _declareDead(self, now: float) -> None:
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

    def _standingVerdict(self) -> HeartbeatTimeout | None:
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
        waiters = self._heardWaiters or Waiters()
        self._listening = self._heardWaiters = None
        return waiters

    def _heard(self, dataReceived: Callable[[bytes], object], data: bytes) -> object:
        if not data:
            return dataReceived(data)
        if self._handshaking:  # of which only the last read counts
            result = dataReceived(data)
            if not self._handshaking:
                self._stopListening().fire(self.phase is not ENDED)
                if self._window and self.phase is OPEN:
                    self._listen()
            return result
        waiters, pinged = self._stopListening(), self._firstPingAt
        window = self._window
        if window and pinged > NEVER:
            # After a stall or a pause of our own, the delay says nothing about the peer.
            if self.timer.resumedAt < pinged and self._pausedAt <= pinged and not self._pauses:
                self._delays = (*self._delays, self._now() - pinged)[-window:]
            self._firstPingAt = NEVER
        try:
            return dataReceived(data)
        finally:
            waiters.fire(self.phase is not ENDED)
