"""
The wheel's public face, and the loop that fires its calls.

- Between turns, the alarm is set for no later than the first slot, and clear if nothing is pending.
- During a turn the alarm is left alone, and the turn sets it when it ends.
- A call is taken off its list before it runs, so a callback may do anything to the wheel.
"""

from builtins import callable as isCallable
from collections.abc import Callable, Sequence
from itertools import chain
from math import ceil, inf
from time import perf_counter
from typing import Any, NamedTuple

from twisted.internet.error import AlreadyCalled
from twisted.internet.interfaces import IDelayedCall, IReactorTime
from twisted.logger import Logger
from zope.interface import implementer

from heartbeat_tw._timer.alarm import STALL, alarmFor
from heartbeat_tw._timer.call import (
    Packed,
    WheelCall,
    append,
    asSeconds,
    members,
    nameOf,
    newList,
)
from heartbeat_tw._timer.errors import TimerStopped, TooManyTimers
from heartbeat_tw._timer.slots import SLACK, Slot, Slots
from heartbeat_tw._timer.stalls import Stalls

SLICE = 0.004  # seconds of work, after which the reactor gets a turn at I/O
SLOW = 0.1  # seconds; a callback that takes longer is reported


class TimerStats(NamedTuple):
    """A wheel's counters, at the moment of `HashedWheelTimer.stats()`."""

    pending: int
    fired: int
    cancelled: int
    worstLateness: float
    slowCallbacks: int


@implementer(IReactorTime)
class HashedWheelTimer:
    """
    An `IReactorTime` for very many timeouts: schedule, cancel and reset all take constant time.

        timer = HashedWheelTimer()
        call = timer.callLater(30, transport.loseConnection)
        call.reset(30)

    A call is never early, and at most one `tick` late while the reactor keeps up. Use a wheel
    from the reactor's thread only.

    @param tick: The resolution, in seconds.
    @param ticksPerWheel: Slots in a turn of each ring. Any delay works with any number.
    @param name: What logs and errors call this wheel.
    @param clock: The reactor (by default the global one), or a simulated clock to follow.
    @param maxPending: The number of pending calls at which `callLater` raises `TooManyTimers`.

    @ivar monotonic: Gives the time on the wheel's own timeline, which is never set back.
    """

    _log = Logger(namespace="heartbeat_tw.timer")

    def __init__(
        self,
        tick: float = 0.1,
        ticksPerWheel: int = 512,
        name: str = "heartbeat-wheel",
        clock: IReactorTime | None = None,
        maxPending: int | None = None,
    ) -> None:
        if not 1e-6 <= asSeconds("tick", tick) <= 86400:
            raise ValueError(f"tick must be from 0.000001 to 86400 seconds, not {tick!r}")
        _checkCount("ticksPerWheel", ticksPerWheel)
        if maxPending is not None:
            _checkCount("maxPending", maxPending)
        if not isinstance(name, str):
            raise TypeError(f"name must be a string, not {name!r}")
        if clock is None:
            from twisted.internet import reactor

            clock = IReactorTime(reactor)
        elif not (hasattr(clock, "callLater") and hasattr(clock, "seconds")):
            raise TypeError(f"clock must be a reactor or another IReactorTime, not {clock!r}")

        self.tick = tick
        self.ticksPerWheel = ticksPerWheel
        self.name = name
        self.clock: IReactorTime = clock
        self.maxPending = maxPending
        self._stalls = Stalls()
        self._alarm = alarmFor(clock, self._turn, self._stalls)
        self.monotonic: Callable[[], float] = self._alarm.monotonic

        self._slots = Slots(tick, ticksPerWheel, self._wakeBy)
        self._rate, self._size = self._slots.rate, self._slots.size
        self._inner, self._outer = self._slots.rings
        self._soon = newList()  # for the next turn of the reactor
        self._soonSince = self._soonUntil = 0.0  # when the first and the last of them were made
        self._batch: Slot | None = None  # those that a turn has begun on
        self._limit = maxPending  # 0 once stopped, so that callLater has one thing to check
        self._turning = False
        self._made = self._ended = 0  # a call ends by being fired, cancelled or abandoned
        self._fired = self._abandoned = self._slowCallbacks = 0
        self._worstLateness = 0.0

    def __repr__(self) -> str:
        return f"<HashedWheelTimer {self.name!r} tick={self.tick} pending={self.stats().pending}>"

    def seconds(self) -> float:
        """The clock's time, in seconds since the epoch."""
        return self.clock.seconds()

    def callLater(
        self, delay: float, callable: Callable[..., Any], *args: object, **kwargs: object
    ) -> IDelayedCall:
        """Call `callable(*args, **kwargs)` in `delay` seconds; 0 means the next reactor turn."""
        # The hot path: finding an existing slot and appending to it are written out flat.
        if self._limit is not None and self._made - self._ended >= self._limit:
            raise self._refusal()
        if not isCallable(callable):
            raise TypeError(f"callable must be callable, not {callable!r}")
        monotonic = self.monotonic
        now = monotonic()
        try:
            deadline = now + delay
            tick = ceil(deadline * self._rate - SLACK)
            head = self._inner.get(tick) or self._outer.get(tick // self._size)
        except (TypeError, ValueError, OverflowError):
            delay = asSeconds("delay", delay)
            deadline, head = now + delay, None
        if not deadline > now:
            if not delay >= 0:
                raise ValueError(f"delay must be 0 or more seconds, not {delay!r}")
            head = self._listFor(deadline, now)
        elif head is None:
            head = self._slots.listFor(deadline, now)
        call = WheelCall()
        call._wheel = self
        call._deadline = deadline
        call._func = Packed(callable, **kwargs) if kwargs else callable
        call._args = args
        call._next = head
        call._prev = last = head._prev
        last._next = head._prev = call
        self._made += 1
        return call

    def getDelayedCalls(self) -> Sequence[IDelayedCall]:
        """Every pending call, in no particular order."""
        return self._calls()

    def stats(self) -> TimerStats:
        """The counters, as they stand now."""
        return TimerStats(
            pending=self._made - self._ended,
            fired=self._fired,
            cancelled=self._ended - self._fired - self._abandoned,
            worstLateness=self._worstLateness,
            slowCallbacks=self._slowCallbacks,
        )

    def stop(self) -> Sequence[IDelayedCall]:
        """
        Stop for good, and return the calls that had not fired, soonest first.

        They keep their `func`, `args`, `kw` and `getTime()`, and their owners may still cancel
        them. Scheduling or moving a call raises `TimerStopped` from now on.
        """
        unfired = self._calls()
        for call in unfired:
            call._abandon()
        self._abandoned += len(unfired)
        self._ended = self._made
        self._limit = 0
        self._rest()
        return sorted(unfired, key=lambda call: call._deadline)

    def ranFor(self, since: float) -> float:
        """For how much of the time from `since`, a `monotonic()` time, this process has run."""
        self._alarm.noticeStall()
        return self.monotonic() - since - self._stalls.lostSince(since)

    def deadlineFor(self, since: float, limit: float) -> float:
        """
        The `monotonic()` time at which a silence that began at `since` reaches `limit`, with
        allowance for this process's stalls. A later stall may postpone it, so ask again then.
        """
        self._alarm.noticeStall()
        return self._stalls.deadlineFor(since, limit)

    def noteStall(self, seconds: float) -> None:
        """Count the last `seconds` as a stall. For tests: a simulated clock has none of its own."""
        if not 0 <= asSeconds("seconds", seconds) < inf:
            raise ValueError(f"seconds must be finite and 0 or more, not {seconds!r}")
        self._stalls.declared(seconds, self.monotonic())

    @property
    def resumedAt(self) -> float:
        """The `monotonic()` time at which the latest stall of this process ended."""
        self._alarm.noticeStall()
        return self._stalls.resumedAt

    @resumedAt.setter
    def resumedAt(self, time: float) -> None:
        self._stalls.resumedAt = time

    @property
    def stalledFor(self) -> float:
        """The length of all stalls so far, in seconds."""
        self._alarm.noticeStall()
        return self._stalls.total

    @stalledFor.setter
    def stalledFor(self, seconds: float) -> None:
        self._stalls.total = seconds

    def _calls(self) -> list[WheelCall]:
        begun = members(self._batch.head) if self._batch else ()
        return list(chain(begun, members(self._soon), self._slots.calls()))

    def _refusal(self) -> Exception:
        if self._limit == 0:
            return self._stoppedError()
        return TooManyTimers(f"timer {self.name!r} already holds maxPending={self._limit} calls")

    def _stoppedError(self) -> Exception:
        return TimerStopped(f"timer {self.name!r} has been stopped")

    def _listFor(self, deadline: float, now: float) -> WheelCall:
        if deadline > now:
            return self._slots.listFor(deadline, now)
        if self._soon._next is self._soon:
            self._soonSince = now
            self._wakeBy(now)
        self._soonUntil = now
        return self._soon

    def _wakeBy(self, time: float) -> None:
        if time < self._alarm.at and not self._turning:
            self._alarm.set(time, self.monotonic())

    def _rest(self) -> None:
        """Nothing is pending: leave nothing on the clock, and drop the empty slots."""
        if not self._turning:
            self._alarm.clear()
            self._slots.clear()

    def _turn(self) -> None:
        """Do a slice of the work that is due, and set the alarm for the rest."""
        self._turning = True
        try:
            # Each has a slice of its own, so that neither can starve the other.
            self._runSoon()
            self._runSlots()
        finally:
            self._turning = False
            if self._batch or self._soon._next is not self._soon:
                self._wakeBy(-inf)
            elif slot := self._slots.first():
                self._wakeBy(slot.opens)

    def _runSoon(self) -> None:
        batch = self._batch
        if batch is None or batch.head._next is batch.head:
            self._batch = None
            if self._soon._next is self._soon:
                return
            latest = self._slots.endOf(self._slots.tickOf(self._soonUntil))
            batch = self._batch = Slot(self._soonSince, 0, self._soon, {}, 0, 0, latest)
            self._soon = newList()
        if self._drain(batch, perf_counter() + SLICE):
            self._batch = batch.head._next = batch.head._prev = None

    def _runSlots(self) -> None:
        until = perf_counter() + SLICE
        while (slot := self._slots.first()) and slot.opens <= self.monotonic():
            if not self._drain(slot, until):
                self._slots.pace(slot, self.monotonic())
                return

    def _drain(self, slot: Slot, until: float) -> bool:
        """Fire or move each call in `slot`. False if the slice ended, at `until`, first."""
        head, listFor = slot.head, self._slots.listFor
        now = self.monotonic()
        latest = min(now, slot.latest)
        # A call moved into the past is only late from when it was moved.
        earliest = slot.opens - self.tick if slot is not self._batch else slot.opens
        started = perf_counter()
        while (call := head._next) is not head:
            head._next = after = call._next
            after._prev = head
            deadline = call._deadline
            if deadline > latest:
                func = None
                append(listFor(deadline, now, slot), call)
            else:
                if now - deadline > self._worstLateness:
                    self._worstLateness = max(self._worstLateness, now - max(deadline, earliest))
                func, args = call._func, call._args
                call._prev = AlreadyCalled
                call._next = call._func = call._args = None
                self._ended += 1
                self._fired += 1
                try:
                    func(*args)
                except BaseException:  # as the reactor does
                    self._log.failure(
                        "{callback} failed on timer {timer}", callback=nameOf(func), timer=self.name
                    )
            ended = perf_counter()
            if ended > until:
                if ended - started > SLOW:
                    self._heldUp(func, ended - started)
                # A simulated clock has no I/O to yield to, and its tests need one order of events.
                if not self._alarm.simulated:
                    return False
                ended = perf_counter()
            started = ended
        return True

    def _heldUp(self, func: object, seconds: float) -> None:
        if seconds > STALL and not self._alarm.simulated:
            now = self.monotonic()
            self._stalls.observed(now - seconds, now - seconds, now)
        if func is not None:
            self._slowCallbacks += 1
            self._log.warn(
                "{callback} blocked timer {timer} for {seconds:.3f} s",
                callback=nameOf(func),
                timer=self.name,
                seconds=seconds,
            )


def _checkCount(name: str, value: object) -> None:
    if not isinstance(value, int) or isinstance(value, bool):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if value < 1:
        raise ValueError(f"{name} must be at least 1, not {value!r}")


_shared: HashedWheelTimer | None = None


def sharedTimer() -> HashedWheelTimer:
    """The default wheel, on the global reactor. Made on first use, and anew if it was stopped."""
    global _shared
    if _shared is None or _shared._limit == 0:
        _shared = HashedWheelTimer()
    return _shared
