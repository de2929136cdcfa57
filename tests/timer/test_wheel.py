"""When calls fire, on a simulated clock."""

import gc
import time
import tracemalloc
from math import inf, nan

from twisted.internet.interfaces import IReactorTime
from twisted.internet.task import Clock
from twisted.logger import capturedLogs, formatEvent
from twisted.trial.unittest import SynchronousTestCase
from zope.interface.verify import verifyObject

from heartbeat_tw._timer import HashedWheelTimer, TimerStopped, TooManyTimers

YEAR = 365 * 86400


class WheelCase(SynchronousTestCase):
    def setUp(self):
        self.build()

    def build(self, **options):
        self.clock = Clock()
        self.timer = HashedWheelTimer(clock=self.clock, **options)
        self.fired = []

    def later(self, delay, label=None):
        return self.timer.callLater(delay, self.fired.append, delay if label is None else label)

    def wakeUps(self):
        """Follow the clock from one wake-up to the next until there is none, and count them."""
        count = 0
        while self.clock.calls:
            self.clock.advance(self.clock.calls[0].getTime() - self.clock.seconds())
            count += 1
        return count


class SettingsTests(WheelCase):
    def test_interface(self):
        verifyObject(IReactorTime, self.timer)
        self.clock.advance(12.5)
        self.assertEqual((self.timer.seconds(), self.timer.monotonic()), (12.5, 12.5))
        self.assertEqual((self.timer.tick, self.timer.name), (0.1, "heartbeat-wheel"))
        self.assertIs(self.timer.clock, self.clock)

    def test_aClockOnWallTimeIsFollowed(self):
        self.clock.seconds = time.time
        call = HashedWheelTimer(clock=self.clock).callLater(60, print)
        self.assertApproximates(call.getTime(), time.time() + 60, 20)

    def test_badSettingsAreNamed(self):
        for name, values in {
            "tick": [0, -1, nan, inf, 1e-12, "1", None],
            "ticksPerWheel": [0, -1, 1.5, "8", True],
            "maxPending": [0, -1, 2.0],
            "name": [None, b"x"],
            "clock": [object(), time.time],
        }.items():
            for value in values:
                with self.assertRaisesRegex((TypeError, ValueError), f"^{name} must"):
                    HashedWheelTimer(**{"clock": self.clock, name: value})

    def test_pendingLimit(self):
        self.build(maxPending=2, name="small")
        first = self.later(1)
        self.later(2)
        with self.assertRaisesRegex(TooManyTimers, "'small'.*maxPending=2"):
            self.later(3)
        first.reset(0.5)
        first.cancel()
        self.later(4)
        self.clock.advance(2)
        self.later(5)
        self.clock.advance(10)
        self.assertEqual(self.fired, [2, 4, 5])

    def test_wheelsAreIndependent(self):
        other = HashedWheelTimer(tick=1, clock=self.clock)
        other.callLater(1, self.fired.append, "other")
        self.later(1)
        other.stop()
        self.clock.advance(1)
        self.assertEqual(self.fired, [1])

    def test_stats(self):
        self.later(1)
        self.later(2).cancel()
        waiting = self.later(9)
        self.clock.advance(4)
        self.assertEqual(
            self.timer.stats()._asdict(),
            {"pending": 1, "fired": 1, "cancelled": 1, "worstLateness": 3, "slowCallbacks": 0},
        )
        self.assertEqual(self.timer.getDelayedCalls(), [waiting])

    def test_movingIntoThePastIsNotLateness(self):
        self.later(1).reset(-100)
        self.clock.advance(0)
        self.assertEqual((self.fired, self.timer.stats().worstLateness), ([1], 0))


class AccuracyTests(WheelCase):
    def test_notEarlyAndWithinATick(self):
        self.later(0.25)
        self.clock.advance(0.2499)
        self.assertEqual(self.fired, [])
        self.clock.advance(0.0502)
        self.assertEqual(self.fired, [0.25])

    def test_roundNumbersActAsOnTheClock(self):
        """Whatever floats make of the sums, a deadline on a tick fires when the Clock's does."""
        for start in [0, 1_700_000_000]:
            for tick in [0.1, 0.01, 0.3, 1]:
                self.build(tick=tick, ticksPerWheel=8)
                self.clock.advance(round(start / tick) * tick)
                expected = []
                for step in range(100):
                    for ticks in [1, 3, 7, 30]:
                        delay = round(ticks * tick, 6)
                        self.later(delay, (step, ticks))
                        self.clock.callLater(delay, expected.append, (step, ticks))
                    self.clock.advance(tick)
                    self.assertEqual(sorted(self.fired), sorted(expected))

    def test_aHairPastATickIsNotEarly(self):
        self.later(1 + 1e-9)
        self.clock.advance(1)
        self.assertEqual(self.fired, [])
        self.clock.advance(0.1)
        self.assertEqual(len(self.fired), 1)

    def test_anyDelayOnAnySize(self):
        for size in [1, 2, 7, 512]:
            for delay in [51.2, 180, 86400, YEAR]:
                self.build(ticksPerWheel=size)
                self.timer.callLater(delay, lambda: self.fired.append(self.clock.seconds()))
                self.assertLess(self.wakeUps(), 7 if size == 512 else 40)
                [when] = self.fired
                self.assertTrue(delay <= when <= delay + 0.1, (size, delay, when))

    def test_never(self):
        calls = [self.later(delay) for delay in [inf, 2**128, 10**400]]
        calls.append(self.later(1))
        calls[-1].reset(inf)
        self.clock.advance(1000 * YEAR)
        self.assertEqual((self.fired, self.clock.calls), ([], []))
        self.assertCountEqual(self.timer.getDelayedCalls(), calls)
        calls[0].reset(1)
        self.clock.advance(1)
        self.assertEqual(self.fired, [inf])

    def test_badDelaysAreNamed(self):
        self.later(0.01)
        for delay in [-1, -1e-30, -inf, nan, -(10**400)]:
            with self.assertRaisesRegex(ValueError, "^delay must"):
                self.later(delay)
        for delay in ["5", None]:
            with self.assertRaisesRegex(TypeError, "^delay must"):
                self.timer.callLater(delay, print)
        with self.assertRaisesRegex(TypeError, "^callable must"):
            self.timer.callLater(1, None)
        self.assertEqual(self.timer.stats().pending, 1)

    def test_zeroDoesNotWaitForATick(self):
        self.clock.advance(0.01)
        self.later(0.05)
        self.later(0, "a")
        self.later(0, "b")
        self.assertEqual(self.fired, [])
        self.clock.advance(0)
        self.assertEqual(self.fired, ["a", "b"])

    def test_jumpFiresInTickOrder(self):
        delays = [3000, 0.5, 180, 1, 3599, 60]
        for delay in delays:
            self.later(delay)
        self.later(2, 200).reset(200)
        self.later(0, 100).reset(100)
        self.later(3601)
        self.clock.advance(3600)
        self.assertEqual(self.fired, sorted([*delays, 100, 200]))

    def test_jumpCostsNothingPerTick(self):
        """Visiting each of these 3e14 ticks would not end."""
        self.build(tick=1e-6)
        self.later(10 * YEAR)
        self.clock.advance(11 * YEAR)
        self.assertEqual(len(self.fired), 1)

    def test_jumpIsNoStall(self):
        self.later(1)
        self.clock.advance(3600)
        self.assertEqual((self.timer.resumedAt, self.timer.stalledFor), (-inf, 0))


class FootprintTests(WheelCase):
    def test_aLoneTimerKeepsNoPileOfSlots(self):
        tracemalloc.start()
        self.addCleanup(tracemalloc.stop)
        for n in range(2000):
            self.later(30 + n % 7).cancel()
            self.clock.advance(0.1)
        self.assertLess(tracemalloc.get_traced_memory()[0], 50_000)

    def test_emptyWheelLeavesNothingOnTheClock(self):
        self.assertEqual(self.clock.calls, [])
        for call in [self.later(0), self.later(1), self.later(YEAR)]:
            self.assertEqual(len(self.clock.calls), 1)
            call.cancel()
        self.assertEqual(self.clock.calls, [])

        self.timer.callLater(1, self.later(5).cancel)
        self.clock.advance(1)
        self.assertEqual(self.clock.calls, [])

    def test_cancelledCallsCauseNoWakeUps(self):
        self.later(100)
        for call in [self.later(n / 10) for n in range(1, 500)]:
            call.cancel()
        self.assertLess(self.wakeUps(), 5)

    def test_churnKeepsMemoryFlat(self):
        self.build(ticksPerWheel=16)
        self.later(YEAR)

        def churn():
            for n in range(5000):
                self.later(n % 97 * 3).cancel()
                if n % 10 == 0:
                    self.clock.advance(0.37)
            return tracemalloc.get_traced_memory()[0]

        gc.disable()
        self.addCleanup(gc.enable)
        tracemalloc.start()
        self.addCleanup(tracemalloc.stop)
        warm = churn()
        churn()
        self.assertLess(churn() - warm, 20_000)


class CallbackTests(WheelCase):
    def test_failureIsLoggedAndTheRestRun(self):
        def broken(error):
            raise error

        self.timer.callLater(1, broken, ZeroDivisionError())
        self.timer.callLater(1, broken, error=SystemExit())
        self.later(1)
        with capturedLogs() as events:
            self.clock.advance(1)
        self.assertEqual(self.fired, [1])
        self.assertEqual(len(self.flushLoggedErrors(ZeroDivisionError, SystemExit)), 2)
        self.assertRegex(formatEvent(events[0]), "broken failed on timer heartbeat-wheel")

    def test_blockingIsReportedByName(self):
        def sluggish():
            time.sleep(0.12)

        self.build(name="sessions")
        self.timer.callLater(1, sluggish)
        with capturedLogs() as events:
            self.clock.advance(1)
        [event] = events
        self.assertRegex(formatEvent(event), r"sluggish blocked timer sessions for \d")
        self.assertEqual(self.timer.stats().slowCallbacks, 1)

    def test_callbackChangesItsNeighbours(self):
        def meddle():
            cancelled.cancel()
            postponed.reset(1)
            hastened.reset(0)

        self.timer.callLater(1, meddle)
        cancelled, postponed = self.later(1, "cancelled"), self.later(1, "postponed")
        hastened = self.later(500, "hastened")
        self.clock.advance(1)
        self.assertEqual(self.fired, ["hastened"])
        self.clock.advance(1)
        self.assertEqual(self.fired, ["hastened", "postponed"])

    def test_callbackAdvancesTheClock(self):
        self.timer.callLater(1, self.clock.advance, 5)
        self.later(3)
        self.clock.advance(1)
        self.assertEqual(self.fired, [3])


class StopTests(WheelCase):
    def test_returnsWhatHadNotFired(self):
        self.later(1)
        self.clock.advance(1)
        calls = [self.later(delay) for delay in [inf, 500, 2, 0]]
        self.assertEqual(self.timer.stop(), calls[::-1])
        self.assertEqual((self.clock.calls, self.timer.getDelayedCalls()), ([], []))
        self.assertEqual(self.timer.stats()[:3], (0, 1, 0))
        self.assertEqual(self.timer.stop(), [])

    def test_unfiredCallsCanBeHandedOver(self):
        self.timer.callLater(5, lambda *a, **k: self.fired.append((a, k)), 1, two=2)
        [call] = self.timer.stop()
        self.clock.callLater(call.getTime(), call.func, *call.args, **call.kw)
        self.clock.advance(5)
        self.assertEqual(self.fired, [((1,), {"two": 2})])

    def test_afterwards(self):
        call = self.later(1)
        self.timer.stop()
        self.assertFalse(call.active())
        with self.assertRaisesRegex(TimerStopped, "heartbeat-wheel"):
            self.later(1)
        self.assertRaises(TimerStopped, call.reset, 5)
        call.cancel()
        self.assertIsNone(call.func)

    def test_fromACallback(self):
        for delay in [0, 1]:
            self.build()
            self.timer.callLater(delay, lambda: self.fired.extend(self.timer.stop()))
            rest = [self.later(delay), self.later(2)]
            self.clock.advance(5)
            self.assertEqual((self.fired, self.clock.calls), (rest, []))
