"""A handler's plain loseConnection() ends the connection, and cuts nothing off."""

import os
import sys

from twisted.internet import endpoints, reactor
from twisted.internet.defer import Deferred
from twisted.internet.protocol import connectionDone
from twisted.internet.task import Clock
from twisted.internet.testing import StringTransport
from twisted.trial.unittest import SynchronousTestCase

from heartbeat_tw import HashedWheelTimer, IdleStateProtocol, IdleTimeout, sharedTimer
from heartbeat_tw._connection import monitorOf
from heartbeat_tw.testing import SimulatedConnection
from tests.connection.support import (
    Idler,
    Quitter,
    RealTestCase,
    Recorder,
    SlowReader,
    StuckProducer,
    overEachKind,
)
from tests.support.real import eventually, sleep


class SimulatedTests(SynchronousTestCase):
    def test_abortedAfterTheGrace(self):
        connection = SimulatedConnection(Quitter(readerIdleTime=10, allIdleTime=10))
        connection.frozen = True
        connection.advance(14.9)
        self.assertFalse(connection.closed)
        connection.advance(0.1)
        self.assertTrue(connection.reason.check(IdleTimeout))
        self.assertEqual(len(connection.protocol.events), 1)
        self.assertEqual(connection.clock.calls, [])

    def test_noTimerIsLeft(self):
        connection = SimulatedConnection(Quitter(readerIdleTime=10))
        connection.advance(10)
        self.assertTrue(connection.closed)
        self.assertEqual(connection.clock.calls, [])

    def test_noTimerIsLeftWhenTheLossIsImmediate(self):
        connection = SimulatedConnection(Quitter(readerIdleTime=10))
        connection.transport.loseConnection = connection.disconnect
        connection.advance(10)
        self.assertTrue(connection.closed)
        self.assertEqual(connection.clock.calls, [])

    def test_aHandlerThatClosesLater(self):
        gate = Deferred()

        class Deliberate(Idler):
            async def readerIdle(self, event):
                await gate
                self.transport.loseConnection()

        connection = SimulatedConnection(Deliberate(readerIdleTime=100))
        connection.frozen = True
        connection.advance(120)
        gate.callback(None)
        connection.advance(5)
        self.assertTrue(connection.closed)

    def test_aCloseFromElsewhereIsTakenOverOnceIdle(self):
        connection = SimulatedConnection(Idler(readerIdleTime=10))
        connection.frozen = True
        connection.transport.loseConnection()
        connection.advance(14.9)
        self.assertFalse(connection.closed)
        connection.advance(0.1)
        self.assertTrue(connection.closed)
        self.assertEqual(connection.protocol.events, [])

    def test_ourStallIsNotCharged(self):
        connection = SimulatedConnection(Quitter(readerIdleTime=10))
        connection.frozen = True
        connection.advance(11)
        connection.stall(60)
        connection.advance(3.9)
        self.assertFalse(connection.closed)
        connection.advance(0.1)
        self.assertTrue(connection.closed)

    def test_aTransportThatCannotAbort(self):
        class Pipe:
            def write(self, data=None):
                pass

            writeSequence = loseConnection = write

        clock = Clock()
        protocol = Quitter(readerIdleTime=1, idleTimer=HashedWheelTimer(clock=clock))
        protocol.makeConnection(Pipe())
        clock.pump([1, 5])
        self.assertTrue(protocol.reason.check(IdleTimeout))
        protocol.dataReceived(b"too late")
        protocol.connectionLost(connectionDone)
        self.assertEqual(protocol.received, 0)
        self.assertTrue(protocol.reason.check(IdleTimeout))
        self.assertEqual(clock.calls, [])


class CloseTests(SynchronousTestCase):
    def test_fromConnectionMade(self):
        connection = SimulatedConnection(Idler())
        protocol = Idler(idleTimer=connection.timer)
        protocol.connectionMade = lambda: monitorOf(protocol).close()
        protocol.makeConnection(transport := StringTransport())
        self.assertTrue(transport.disconnecting and not monitorOf(protocol).usable())
        connection.advance(5)
        self.assertTrue(transport.disconnected)

    def test_aProtocolsOwnTimeoutSaysGoodbye(self):
        class Mail(IdleStateProtocol, Recorder):
            readerIdleTime = 10

            def timeoutConnection(self):
                self.transport.write(b"421 timeout")

        connection = SimulatedConnection(Mail())
        connection.advance(10)
        self.assertEqual((connection.sent(), connection.closed), (b"421 timeout", True))


class RealTests(RealTestCase):
    async def deafPeer(self, kind):
        server, client = await self.connect(Quitter(closeGrace=0.3), Recorder(), kind)
        client.transport.pauseProducing()
        return server

    @overEachKind
    async def test_aPeerThatDoesNotRead(self, kind):
        server = await self.deafPeer(kind)
        server.transport.write(bytes(20_000_000))
        server.setIdleTimes(reader=0.3)
        await server.lost()
        self.assertEqual(len(server.events), 1)

    @overEachKind
    async def test_aPeerThatDoesNotAnswerTheClose(self, kind):
        server = await self.deafPeer(kind)
        server.setIdleTimes(reader=0.2)
        await server.lost()

    @overEachKind
    async def test_aProducerThatNeverFinishes(self, kind):
        server = await self.deafPeer(kind)
        server.transport.registerProducer(StuckProducer(), False)
        server.setIdleTimes(reader=0.2)
        await server.lost()

    @overEachKind
    async def test_aSlowReaderGetsEverything(self, kind):
        """Though it takes much longer than the grace, and the reader goes on sending."""
        size = 4_000_000

        class Parting(Idler):
            def writerIdle(self, event):
                self.transport.write(bytes(size))
                self.transport.loseConnection()

        server, client = await self.connect(Parting(closeGrace=1), SlowReader(), kind)
        self.repeat(0.1, lambda: client.received < size - 1e6 and client.transport.write(b"ping"))
        server.setIdleTimes(writer=0.2)
        await client.lost()
        await server.lost()
        self.assertEqual(client.received, size)

    async def test_aTLSProducerThatIsStillDelivering(self):
        server, client = await self.connect(Quitter(closeGrace=0.7), Recorder(), "tls")
        server.transport.registerProducer(StuckProducer(), True)
        server.setIdleTimes(writer=0.1)
        await eventually(lambda: server.events)
        for _ in range(30):
            server.transport.write(b"x")
            await sleep(0.05)
        server.transport.unregisterProducer()
        await client.lost()
        self.assertEqual((len(server.events), client.received), (1, 30))

    async def test_aTLSProducerWhoseReaderIsSilentButTakesMuch(self):
        server, client = await self.connect(Quitter(closeGrace=0.7), Recorder(), "tls")
        server.transport.registerProducer(StuckProducer(), True)
        server.setIdleTimes(reader=0.1)
        for _ in range(30):
            server.transport.write(bytes(16000))
            await sleep(0.05)
        server.transport.unregisterProducer()
        await client.lost()
        self.assertEqual(client.received, 30 * 16000)

    async def test_aDeadTLSPeerWithNothingInFlightDoesNotCostTheGrace(self):
        server, client = await self.connect(Quitter(closeGrace=60), Recorder(), "tls")
        client.transport.pauseProducing()
        server.setIdleTimes(reader=0.1)
        self.assertIsInstance(await server.lost(), IdleTimeout)

    async def test_aTLSPeerThatGoesDuringTheGrace(self):
        server, client = await self.connect(Quitter(closeGrace=60), Recorder(), "tls")
        client.transport.pauseProducing()
        server.setIdleTimes(reader=0.1)
        await eventually(lambda: server.events)
        client.transport.transport.abortConnection()
        await server.lost()
        self.assertEqual(sharedTimer().getDelayedCalls(), [])

    async def test_aProcessThatIgnoresTheClose(self):
        argv = [sys.executable, "-c", "import time; time.sleep(60)"]
        endpoint = endpoints.ProcessEndpoint(reactor, argv[0], argv, env=os.environ)
        protocol = Quitter(readerIdleTime=0.2, closeGrace=0.2)
        await endpoints.connectProtocol(endpoint, protocol)
        process = protocol.transport._process
        self.addCleanup(eventually, lambda: process.pid is None)
        self.addCleanup(process.signalProcess, "KILL")
        self.assertIsInstance(await protocol.lost(), IdleTimeout)
