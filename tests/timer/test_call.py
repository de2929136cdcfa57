"""A wheel's calls keep the contract of the reactor's."""

import weakref
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction
from math import nan

from twisted.internet.error import AlreadyCalled, AlreadyCancelled
from twisted.internet.interfaces import IDelayedCall
from twisted.internet.task import Clock
from twisted.trial.unittest import SynchronousTestCase
from zope.interface.verify import verifyObject

from heartbeat_tw._timer import HashedWheelTimer, TimerStats


class Thing:
    def __call__(self, *args, **kwargs):
        pass


class Contract:
    def setUp(self):
        self.clock = Clock()
        self.timer = self.timerOn(self.clock)
        self.fired = []
        self.call = self.timer.callLater(10, self.fired.append, "call")

    def assertFiresIn(self, seconds):
        self.assertEqual(self.call.getTime(), self.clock.seconds() + seconds)
        self.clock.advance(seconds - 0.5)
        self.assertEqual((self.fired, self.call.active()), ([], True))
        self.clock.advance(0.5)
        self.assertEqual((self.fired, self.call.active()), (["call"], False))

    def assertOver(self, error):
        self.assertRaises(error, self.call.cancel)
        for seconds in [-100, 0, 100]:
            self.assertRaises(error, self.call.reset, seconds)
            self.assertRaises(error, self.call.delay, seconds)
        self.assertEqual((self.call.active(), self.call.getTime()), (False, 10))

    def test_interface(self):
        verifyObject(IDelayedCall, self.call)
        self.assertIn("append", repr(self.call))

    def test_keywords(self):
        def record(**kwargs):
            self.fired.append(kwargs)

        call = self.timer.callLater(delay=1, callable=record, func=2)
        self.assertEqual((call.func, call.args, call.kw), (record, (), {"func": 2}))
        self.clock.advance(1)
        self.assertEqual(self.fired, [{"func": 2}])

    def test_called(self):
        self.assertFiresIn(10)
        self.assertOver(AlreadyCalled)

    def test_cancelled(self):
        self.call.cancel()
        self.clock.advance(20)
        self.assertOver(AlreadyCancelled)
        self.assertEqual(self.fired, [])

    def test_calledBeforeTheFunctionRuns(self):
        def look():
            self.assertOver(AlreadyCalled)
            self.fired.append(list(self.timer.getDelayedCalls()))

        self.call.cancel()
        self.call = self.timer.callLater(10, look)
        self.clock.advance(10)
        self.assertEqual(self.fired, [[]])

    def test_resetLater(self):
        self.clock.advance(5)
        self.call.reset(secondsFromNow=1000)
        self.assertFiresIn(1000)

    def test_resetSooner(self):
        self.call.reset(1000)
        self.call.reset(2)
        self.assertFiresIn(2)

    def test_delay(self):
        self.call.delay(secondsLater=5)
        self.assertFiresIn(15)

    def test_negativeDelay(self):
        self.call.delay(-7)
        self.assertFiresIn(3)

    def test_negativeReset(self):
        self.call.reset(-7)
        self.assertEqual((self.fired, self.call.getTime()), ([], -7))
        self.clock.advance(0)
        self.assertEqual(self.fired, ["call"])

    def test_intoThePastAndBack(self):
        self.call.delay(-20)
        self.call.delay(25)
        self.assertFiresIn(15)

    def test_cancelLetsGoAtOnce(self):
        things = [Thing(), Thing(), Thing()]
        references = [weakref.ref(thing) for thing in things]
        call = self.timer.callLater(1, things[0], things[1], keyword=things[2])
        things.clear()
        call.cancel()
        self.assertEqual([reference() for reference in references], [None] * 3)


class TwistedTests(Contract, SynchronousTestCase):
    """The contract is Twisted's own."""

    def timerOn(self, clock):
        return clock


class WheelTests(Contract, SynchronousTestCase):
    def timerOn(self, clock):
        return HashedWheelTimer(clock=clock)

    def test_badTimesChangeNothing(self):
        for method, name in [
            (self.call.reset, "secondsFromNow"),
            (self.call.delay, "secondsLater"),
        ]:
            with self.assertRaisesRegex(ValueError, f"{name}.*NaN"):
                method(nan)
            with self.assertRaisesRegex(TypeError, f"{name}.*'5'"):
                method("5")
        self.assertFiresIn(10)

    def test_errorsHaveOneWordingInEitherBuild(self):
        for function, name in [
            (self.call.reset, "secondsFromNow"),
            (self.call.delay, "secondsLater"),
            (lambda delay: self.timer.callLater(delay, print), "delay"),
        ]:
            for value in ["5", b"5", None, 1j, [5], timedelta(seconds=5)]:
                error = self.assertRaises(TypeError, function, value)
                self.assertEqual(str(error), f"{name} must be a number of seconds, not {value!r}")

    def test_anyRealNumberIsATime(self):
        for value in [3, True, Fraction(7, 2), Decimal("2.5")]:
            call = self.timer.callLater(value, print)
            call.reset(value)
            call.delay(value)
            self.assertEqual(repr(call.getTime()), repr(2 * float(value)))

    def test_argumentsArriveAsGiven(self):
        cases = [
            (),
            (None,),
            ((),),
            ((1, 2),),
            (TimerStats(1, 2, 3, 4, 5),),
            (AlreadyCalled,),
            (1, 2),
        ]
        for args in cases:
            call = self.timer.callLater(1, lambda *args: self.fired.append(args), *args)
            self.assertEqual((call.args, call.called, call.cancelled), (args, False, False))
        self.clock.advance(1)
        self.assertEqual(self.fired, cases)

    def test_firingLetsGo(self):
        thing = Thing()
        reference = weakref.ref(thing)
        call = self.timer.callLater(1, thing, thing)
        del thing
        self.clock.advance(1)
        self.assertEqual((call.active(), reference()), (False, None))
