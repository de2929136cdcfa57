"""The account of stalls, and the allowance that it makes."""

import time
import tracemalloc
from math import inf, nan
from random import Random

from twisted.internet.task import Clock
from twisted.trial.unittest import SynchronousTestCase, TestCase

from heartbeat_tw._timer import HashedWheelTimer
from heartbeat_tw._timer.stalls import Stalls


class AllowanceTests(SynchronousTestCase):
    def setUp(self):
        self.clock = Clock()
        self.timer = HashedWheelTimer(clock=self.clock)

    def stall(self, seconds, after=0):
        self.clock.advance(after + seconds)
        self.timer.noteStall(seconds)

    def test_withoutAStallAllTimeCounts(self):
        self.clock.advance(3600)
        self.assertEqual((self.timer.ranFor(100), self.timer.deadlineFor(100, 30)), (3500, 130))

    def test_aStallBeforeTheSilenceChangesNothing(self):
        self.stall(50)
        self.clock.advance(5)
        self.assertEqual((self.timer.ranFor(50), self.timer.deadlineFor(50, 30)), (5, 80))

    def test_aShortStallCountsDouble(self):
        self.stall(2, after=20)
        self.assertEqual((self.timer.ranFor(0), self.timer.deadlineFor(0, 30)), (20, 34))

    def test_aLongStallGivesAFreshStartAndNoMore(self):
        self.stall(90, after=20)
        self.assertEqual(self.timer.deadlineFor(0, 30), 140)
        self.assertEqual((self.timer.resumedAt, self.timer.stalledFor), (110, 90))

    def test_aLongLimitGetsAMinuteToRecover(self):
        self.stall(3600, after=80000)
        self.assertEqual(self.timer.deadlineFor(0, 86400), 86400 + 3600 + 60)

    def test_onlyThePartOfAStallWithinTheSilenceCounts(self):
        self.stall(10)
        self.assertEqual((self.timer.ranFor(8), self.timer.deadlineFor(8, 30)), (0, 40))

    def test_aDeadlineThatPassedWhileRunningStaysPassed(self):
        self.stall(90, after=31)
        self.assertEqual(self.timer.deadlineFor(0, 30), 30)

    def test_infinities(self):
        self.stall(5, after=1)
        self.assertEqual(self.timer.deadlineFor(0, inf), inf)
        self.assertEqual(self.timer.deadlineFor(-inf, 5), -inf)
        self.assertEqual(self.timer.ranFor(-inf), inf)

    def test_aTestMaySetTheAttributes(self):
        self.clock.advance(22)
        self.timer.stalledFor += 2
        self.timer.resumedAt = 22
        self.assertEqual((self.timer.ranFor(0), self.timer.deadlineFor(0, 30)), (20, 34))

    def test_aBadLengthIsRefused(self):
        for seconds in (-1, nan, inf):
            self.assertRaises(ValueError, self.timer.noteStall, seconds)

    def test_runningTimeAddsUpToAVerdict(self):
        """Also when there have been far more stalls than are kept, before and in the silence."""
        random = Random(1)
        for limit in (1, 30, 600):
            since, ran = self.clock.seconds(), 0
            while self.timer.deadlineFor(since, limit) > self.clock.seconds():
                self.stall(random.uniform(0.3, 0.9))
                self.clock.advance(0.4)
                ran += 0.4
                self.assertLess(ran, (limit + min(limit, 60)) * 1.02 + 0.8)
            self.assertGreater(ran, limit)
            self.assertApproximates(self.timer.ranFor(since), ran, ran * 0.02)

    def test_aLongStallIsNotForgottenAmongManyShortOnes(self):
        self.stall(1)
        self.clock.advance(30 * 86400)
        since = self.clock.seconds()
        self.stall(3600)
        for _ in range(500):
            self.stall(1, after=9)
        self.assertApproximates(self.timer.ranFor(since), 4500, 50)

    def test_memoryIsBounded(self):
        for _ in range(100):
            self.stall(1, after=1)
        tracemalloc.start()
        self.addCleanup(tracemalloc.stop)
        for _ in range(600):
            self.stall(1, after=1)
        self.assertLess(tracemalloc.get_traced_memory()[0], 60_000)


class ObservedTests(SynchronousTestCase):
    def test_aDeadlineBetweenTheLastSightingAndThePlannedWakeUpIsPostponed(self):
        stalls = Stalls()
        stalls.observed(seen=0.6, began=1.1, now=10)
        self.assertEqual(stalls.deadlineFor(0, 1), 11)

    def test_stallsBackToBackStillAddUpToAVerdict(self):
        stalls = Stalls()
        for second in range(30):
            stalls.observed(second, second, second + 1)
        self.assertLess(stalls.deadlineFor(0, 1), 25)
        self.assertEqual(stalls.total, 30)

    def test_aSuspendGivesFreshTime(self):
        stalls = Stalls()
        stalls.suspended(3600, seen=28.5, now=29)
        self.assertEqual((stalls.deadlineFor(0, 30), stalls.lostSince(0)), (59, 0))


class ReactorTests(TestCase):
    def test_aStallIsKnownBeforeTheWheelWakes(self):
        timer = HashedWheelTimer(tick=0.01)
        self.addCleanup(timer.stop)
        since = timer.monotonic()
        timer.callLater(0.01, int)
        time.sleep(0.3)
        self.assertGreater(timer.deadlineFor(since, 0.1), since + 0.3)
        self.assertLess(timer.ranFor(since), timer.monotonic() - since - 0.25)
