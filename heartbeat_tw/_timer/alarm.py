"""How a wheel tells the time and gets woken: on a simulated clock, and on a real reactor."""

import time
from collections.abc import Callable
from math import inf
from threading import Thread
from time import monotonic
from typing import Any

from twisted.internet.interfaces import IDelayedCall

from heartbeat_tw._timer.stalls import Stalls
from heartbeat_tw._timer.timeline import timelineOf

PATROL = 0.5  # seconds; the longest that a wheel sleeps on a reactor, so that it notices stalls
STALL = 0.25  # seconds; being held up for longer than this is a stall


class Epoch:
    """The distance from monotonic time to a reactor's `seconds()`."""

    def __init__(self, reactor: Any) -> None:
        self._reactor = reactor
        self._offset = 0.0

    def offset(self) -> float:
        # Kept until the wall clock really moves, so that getTime() gives one answer.
        before, wall, after = monotonic(), self._reactor.seconds(), monotonic()
        if not wall - after - 0.001 < self._offset < wall - before + 0.001:
            self._offset = wall - before
        return self._offset


class Alarm:
    """
    At most one call on `clock`, which runs `ring` at about the time `at`.

    It may ring early, so `ring` has to look at the time. This class suits a simulated clock,
    whose time is taken as it comes.
    """

    def __init__(self, clock: Any, ring: Callable[[], None]) -> None:
        self.at = inf
        self._clock = clock
        self._ring = ring
        self.call: IDelayedCall | None = None

    def epoch(self) -> float:
        """What to add to the wheel's time to get the clock's `seconds()`."""
        return 0.0

    def noticeStall(self) -> None:
        """If the process has just been held up, put that in the account."""

    def heldUp(self, seconds: float) -> None:
        """The wheel's latest step took `seconds`."""

    def set(self, at: float, now: float) -> None:
        # Not reset(): moving a reactor's call sooner searches its whole heap.
        self.clear()
        self.at = max(at, now)
        self.call = self._clock.callLater(self.at - now, self._wake)

    def clear(self) -> None:
        call = self.call
        if call is not None:
            self.noticeStall()
            if call.active():
                self._cancel(call)
            self.call, self.at = None, inf

    def _cancel(self, call: Any) -> None:
        call.cancel()

    def _wake(self) -> None:
        self.clear()
        self._ring()


class ReactorAlarm(Alarm):
    """
    An alarm on monotonic time, which tells `stalls` when the process was held up.

    The reactor's calls follow the wall clock, and sleep on when that is set back. So a thread
    looks in while the alarm is set, and wakes the reactor if it has overslept.
    """

    def __init__(self, clock: Any, ring: Callable[[], None], stalls: Stalls) -> None:
        from twisted.internet.base import DelayedCall

        Alarm.__init__(self, clock, ring)
        self._timeline = timelineOf(monotonic)
        self._callClass = DelayedCall
        self._spare: Any = None
        self._spareAt = -inf
        self._stalls = stalls
        self._setAt = -inf
        self._epoch = Epoch(clock)
        self._suspended = _timeSuspended()
        self._watcher: Thread | None = None
        self._awaitingStart = False

    def epoch(self) -> float:
        return self._epoch.offset()

    def noticeStall(self) -> None:
        now = self._timeline.monotonic()
        if now - self.at > STALL:
            self._stalls.observed(self._setAt, self.at, now)
            self._setAt = self.at = now

    def heldUp(self, seconds: float) -> None:
        if seconds > STALL:
            now = self._timeline.monotonic()
            self._stalls.observed(now - seconds, now - seconds, now)

    def set(self, at: float, now: float) -> None:
        at = min(at, now + PATROL)
        if self.call is None and now < self._spareAt <= at and self._reviveSpare():
            watched = self._watcher is not None
        else:
            Alarm.set(self, at, now)
            watched = self._watcher is not None and self._watcher.is_alive()
        self._setAt = now
        if not watched and not self._awaitingStart:
            # twistd forks before it starts the reactor, and a thread would not survive that.
            self._awaitingStart = True
            self._clock.callWhenRunning(self._startWatcher)

    def _cancel(self, call: Any) -> None:
        # A timeout that is set and cancelled again and again would cost a new DelayedCall each
        # time. So this one is only marked as cancelled, and kept in case it can serve again.
        if type(call) is self._callClass:
            call.canceller(call)
            call.cancelled = 1
            self._spare, self._spareAt = call, self.at
        else:
            call.cancel()

    def _reviveSpare(self) -> bool:
        """Make the latest cancelled call active again, if the reactor is seen to have it still."""
        call, reactor = self._spare, self._clock
        heap, new = reactor._pendingTimedCalls, reactor._newTimedCalls
        if not ((heap and heap[0] is call) or (new and new[-1] is call)):
            return False
        call.cancelled = 0
        reactor._cancellations -= 1
        self.call, self.at = call, self._spareAt
        return True

    def _wake(self) -> None:
        before, self._suspended = self._suspended, _timeSuspended()
        if self._suspended - before > STALL:
            self.noticeStall()
            self._stalls.suspended(
                self._suspended - before, self._setAt, self._timeline.monotonic()
            )
        Alarm._wake(self)

    def _startWatcher(self) -> None:
        self._awaitingStart = False
        if self._watcher is None or not self._watcher.is_alive():
            self._watcher = Thread(target=self._watch, name="heartbeat_tw alarm", daemon=True)
            self._watcher.start()

    def _watch(self) -> None:
        """In the watcher's thread."""
        quiet = 0
        while quiet < 2:
            time.sleep(PATROL)
            call = self.call
            quiet = quiet + 1 if call is None else 0
            if call is not None and self._timeline.monotonic() > self.at and self._overslept(call):
                self._clock.callFromThread(self._rouse, call)
        self._watcher = None
        if self.call is not None:  # set just now, by someone who saw this thread alive
            self._clock.callFromThread(self._startWatcher)

    def _overslept(self, call: IDelayedCall) -> bool:
        # trial cancels whatever a failed test leaves on the reactor, and the wheel must go on.
        return not call.active() or bool(call.getTime() > self._clock.seconds())

    def _rouse(self, call: IDelayedCall) -> None:
        if call is self.call:
            if call.active():
                call.cancel()  # for good: its time is wrong
            self.at += PATROL  # waiting for the watcher to look in is no stall
            self._wake()


def _timeSuspended() -> float:
    """For how long the machine has been suspended since it booted, where the kernel says."""
    if boottime := getattr(time, "CLOCK_BOOTTIME", None):
        return time.clock_gettime(boottime) - monotonic()
    return 0.0
