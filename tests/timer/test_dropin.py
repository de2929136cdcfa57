"""The wheel in place of the reactor, under code that knows nothing of it."""

import re
import time

import treq
from twisted.application.internet import ClientService
from twisted.internet import defer, reactor
from twisted.internet.endpoints import TCP4ClientEndpoint, connectProtocol
from twisted.internet.protocol import Factory, Protocol
from twisted.internet.task import Clock, LoopingCall, deferLater
from twisted.internet.testing import StringTransport
from twisted.protocols.policies import TimeoutFactory, TimeoutMixin
from twisted.trial.unittest import SynchronousTestCase, TestCase
from twisted.web.client import Agent, HTTPConnectionPool, ResponseNeverReceived
from twisted.web.resource import Resource
from twisted.web.server import NOT_DONE_YET, Site
from twisted.web.static import Data

from heartbeat_tw._timer import HashedWheelTimer
from tests.support.real import ROOT, Child, eventually, scratch


class ClockTests(SynchronousTestCase):
    def setUp(self):
        self.clock = Clock()
        self.timer = HashedWheelTimer(clock=self.clock)

    def tearDown(self):
        self.assertEqual(self.clock.calls, [])

    def assertTimesOut(self, transport, activity):
        self.clock.advance(29)
        activity()
        self.clock.advance(29)
        self.assertFalse(transport.disconnecting)
        self.clock.advance(1)
        self.assertTrue(transport.disconnecting)

    def test_timeoutMixin(self):
        class Quiet(Protocol, TimeoutMixin):
            callLater = self.timer.callLater

        protocol = Quiet()
        protocol.makeConnection(StringTransport())
        protocol.setTimeout(30)
        self.assertTimesOut(protocol.transport, protocol.resetTimeout)

    def test_timeoutFactory(self):
        factory = TimeoutFactory(Factory.forProtocol(Protocol), 30)
        factory.callLater = self.timer.callLater
        protocol, transport = factory.buildProtocol(None), StringTransport()
        protocol.makeConnection(transport)
        self.assertTimesOut(transport, lambda: protocol.dataReceived(b"x"))

    def test_loopingCall(self):
        times = []
        loop = LoopingCall(lambda: times.append(self.clock.seconds()))
        loop.clock = self.timer
        loop.start(2)
        self.clock.pump([1] * 7)
        loop.stop()
        self.assertEqual(times, [0, 2, 4, 6])

    def test_addTimeout(self):
        slow, quick = (defer.Deferred().addTimeout(5, self.timer) for _ in range(2))
        self.clock.advance(4)
        quick.callback("done")
        self.assertNoResult(slow)
        self.clock.advance(1)
        self.failureResultOf(slow, defer.TimeoutError)
        self.assertEqual(self.successResultOf(quick), "done")

    def test_deferLater(self):
        kept, dropped = (deferLater(self.timer, delay, str, delay) for delay in [3, 9])
        dropped.cancel()
        self.clock.advance(3)
        self.assertEqual(self.successResultOf(kept), "3")
        self.failureResultOf(dropped, defer.CancelledError)

    def test_clientService(self):
        attempts, clock = [], self.clock

        class Refusing:
            def connect(self, factory):
                attempts.append(clock.seconds())
                return defer.fail(ConnectionRefusedError())

        service = ClientService(Refusing(), Factory(), retryPolicy=lambda n: n, clock=self.timer)
        service.startService()
        self.clock.pump([1] * 7)
        self.successResultOf(service.stopService())
        self.assertEqual(attempts, [0, 1, 3, 6])


class Never(Resource):
    def render(self, request):
        return NOT_DONE_YET


class Client(Protocol):
    received, closed = b"", False

    def dataReceived(self, data):
        self.received += data

    def connectionLost(self, reason):
        self.closed = True


def connect(port):
    return connectProtocol(TCP4ClientEndpoint(reactor, "127.0.0.1", port), Client())


class WebTests(TestCase):
    timeout = 30

    def setUp(self):
        self.timer = HashedWheelTimer(tick=0.01)
        root = Resource()
        root.putChild(b"hello", Data(b"hello", "text/plain"))
        root.putChild(b"never", Never())
        self.accessLog = scratch(self) / "access.log"
        self.site = Site(root, logPath=bytes(self.accessLog), reactor=self.timer)
        self.listener = reactor.listenTCP(0, self.site, interface="127.0.0.1")
        self.port = self.listener.getHost().port
        self.pool = HTTPConnectionPool(self.timer)

    async def tearDown(self):
        await self.pool.closeCachedConnections()
        await self.listener.stopListening()
        await eventually(lambda: not self.timer.getDelayedCalls())

    def get(self, path, timeout):
        url = f"http://127.0.0.1:{self.port}/{path}"
        agent = Agent(reactor, pool=self.pool)
        return treq.get(url, agent=agent, reactor=self.timer, timeout=timeout)

    async def test_siteDropsASilentClient(self):
        self.site.timeOut = 0.05
        client = await connect(self.port)
        await eventually(lambda: client.closed)
        self.assertGreater(self.timer.stats().fired, 0)

    async def test_requestIsServedAndLoggedWithTodaysDate(self):
        years = {time.gmtime(time.time() + skew).tm_year for skew in [-60, 60]}
        response = await self.get("hello", 20)
        self.assertEqual(await response.text(), "hello")
        self.site.logFile.flush()
        self.assertIn(int(re.search(r"/(\d{4}):", self.accessLog.read_text())[1]), years)

    async def test_poolExpiresItsConnection(self):
        self.pool.cachedConnectionTimeout = 0.05
        await (await self.get("hello", 20)).content()
        await eventually(lambda: self.timer.stats().fired)
        await eventually(lambda: self.timer.stats().pending <= 1, what="only Site's log timer")

    async def test_treqTimesOut(self):
        with self.assertRaises((ResponseNeverReceived, defer.CancelledError)):
            await self.get("never", 0.3)
        self.assertGreater(self.timer.stats().fired, 0)


class ExampleTests(TestCase):
    async def test_timeoutServer(self):
        example = ROOT / "examples" / "timeout_server.py"
        server = Child.python(self, example, "--port", 0, "--timeout", 1)
        await server.says("\n")
        client = await connect(int(re.search(r"port (\d+)", server.output)[1]))
        sent = time.monotonic()
        client.transport.write(b"hello\n")
        await eventually(lambda: client.closed)
        self.assertGreaterEqual(time.monotonic() - sent, 1)
        self.assertEqual(client.received, b"hello\nSilent for too long. Goodbye.\n")
