"""What `heartbeat_tw.testing` promises beyond what the other tests use it for."""

from twisted.internet import reactor
from twisted.internet.error import ConnectionLost
from twisted.trial.unittest import SynchronousTestCase

from heartbeat_tw import HashedWheelTimer
from heartbeat_tw.testing import SimulatedConnection
from tests.connection.support import Idler, Quitter


class SimulatedConnectionTests(SynchronousTestCase):
    def test_leavesTheReactorAlone(self):
        before = reactor.getDelayedCalls()
        SimulatedConnection(Idler(readerIdleTime=60, idleTimer=HashedWheelTimer()))
        self.assertEqual(reactor.getDelayedCalls(), before)

    def test_decimalsAddUp(self):
        connection = SimulatedConnection(Idler(readerIdleTime=0.3))
        for expected in range(1, 50):
            for _ in range(3):
                connection.advance(0.1)
            self.assertEqual(len(connection.protocol.events), expected)

    def test_disconnect(self):
        connection = SimulatedConnection(Idler())
        connection.disconnect(ConnectionLost())
        connection.disconnect()
        self.assertIs(connection.reason, connection.protocol.reason)
        self.assertTrue(connection.reason.check(ConnectionLost))

    def test_nothingArrivesAfterTheClose(self):
        connection = SimulatedConnection(Quitter(readerIdleTime=1))
        connection.advance(1)
        self.assertRaisesRegex(AssertionError, "closed", connection.receive, b"x")

    def test_aRealTimerIsRefused(self):
        self.assertRaisesRegex(TypeError, "Clock", SimulatedConnection, Idler(), HashedWheelTimer())
