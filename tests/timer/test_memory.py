"""Nothing leaks, though the compiled build counts references and hides calls by itself."""

import gc
import sys
import weakref
from math import inf, nan

from twisted.internet import reactor
from twisted.internet.task import Clock
from twisted.trial.unittest import SynchronousTestCase, TestCase

from heartbeat_tw import HashedWheelTimer, isCompiled
from tests.support.real import Child, eventually, sleep


class Holder:
    """Makes a cycle through its wheel and its calls, as a protocol does."""

    def __init__(self, timer):
        self.timer, self.calls = timer, []

    def later(self, delay):
        self.calls.append(self.timer.callLater(delay, self.fire, self))
        return self.calls[-1]

    def fire(self, argument):
        pass


def isFreed(reference):
    gc.collect()
    return reference() is None


class SimulatedTests(SynchronousTestCase):
    def test_aDroppedWheelIsFreedWithItsCalls(self):
        holder = Holder(HashedWheelTimer(clock=Clock()))
        for delay in [0, 1, 1000, 1e7, inf]:
            holder.later(delay)
        reference = weakref.ref(holder)
        del holder
        self.assertTrue(isFreed(reference))

    def test_referenceCountsComeBack(self):
        clock, thing = Clock(), Holder(None)
        timer = HashedWheelTimer(clock=clock)

        def use():
            for args, kwargs in [((thing,), {}), (((thing,),), {}), ((), {"argument": thing})]:
                calls = [timer.callLater(d, thing.fire, *args, **kwargs) for d in (0, 1, 500, 9)]
                calls[1].reset(200)
                calls[2].delay(-400)
                for bad, error in [(thing, TypeError), (nan, ValueError)]:
                    self.assertRaises(error, calls[3].reset, bad)
                    self.assertRaises(error, timer.callLater, bad, thing.fire, *args, **kwargs)
                calls[3].cancel()
                clock.advance(1000)

        def counts():
            use()
            gc.collect()
            return sys.getrefcount(thing), sys.getrefcount(timer)

        self.assertEqual(counts(), counts())

    def test_aFinalizerMayUseTheWheel(self):
        clock, fired = Clock(), []
        timer = HashedWheelTimer(clock=clock)

        class Last:
            def __del__(self):
                timer.callLater(1, fired.append, "again")

        timer.callLater(1, id, Last()).cancel()
        timer.callLater(1, id, Last())
        clock.pump([1, 1])
        self.assertEqual(fired, ["again"] * 2)


class ReactorTests(TestCase):
    def test_pendingCallsAreHiddenOnlyWhereTheyCannotBeGarbage(self):
        onReactor, simulated = HashedWheelTimer(), HashedWheelTimer(clock=Clock())
        self.addCleanup(onReactor.stop)
        self.assertEqual(gc.is_tracked(onReactor.callLater(5, print)), not isCompiled())
        self.assertTrue(gc.is_tracked(simulated.callLater(5, print)))

    async def test_aDroppedWheelStillFiresAndIsThenFreed(self):
        holder = Holder(HashedWheelTimer(tick=0.01))
        holder.later(inf)
        holder.later(0.01).reset(inf)
        holder.later(60).cancel()
        holder.later(0.01)
        fired = []
        holder.timer.callLater(0.02, fired.append, True)
        stopped = Holder(HashedWheelTimer(clock=reactor))
        stopped.later(60)
        stopped.timer.stop()
        references = [weakref.ref(holder), weakref.ref(stopped)]
        del holder, stopped
        gc.collect()
        await eventually(lambda: fired)
        await sleep(1.6)  # for the threads that watch the alarms to end
        await eventually(lambda: all(map(isFreed, references)), 10)

    async def test_aMillionLinkedCallsAreFreedOnASmallStack(self):
        script = """if True:
            import gc, threading, weakref
            from twisted.internet.task import Clock
            from heartbeat_tw import HashedWheelTimer

            def drop():
                gc.disable()
                timer, call = HashedWheelTimer(clock=Clock()), None
                for _ in range(900_000):
                    timer.callLater(5, id)
                for _ in range(100_000):
                    call = timer.callLater(5, id, call)
                reference = weakref.ref(timer)
                del timer, call
                gc.collect()
                timer, call = HashedWheelTimer(clock=Clock()), None
                for _ in range(100_000):
                    call = timer.callLater(5, id, call)
                timer.stop()
                del call
                print("freed", reference() is None)

            threading.stack_size(2**22)  # Python 3.13 nests 10,000 deallocations before it defers
            threading.Thread(target=drop).start()
        """
        child = Child.python(self, "-c", script)
        self.assertEqual((await child.exits(60), child.output), (0, "freed True\n"))
