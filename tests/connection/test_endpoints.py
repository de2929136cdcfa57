"""The `heartbeat:` prefix and the factory wrapper behind it."""

from twisted.internet import endpoints, reactor
from twisted.internet.interfaces import IHalfCloseableProtocol, IHandshakeListener
from twisted.internet.protocol import ClientFactory, Factory, Protocol, connectionDone
from twisted.internet.task import Clock
from twisted.internet.testing import MemoryReactorClock, StringTransport
from twisted.trial.unittest import SynchronousTestCase
from zope.interface import implementer

from heartbeat_tw import HashedWheelTimer, IdleTimeoutFactory, TCPKeepalive
from heartbeat_tw.testing import SimulatedConnection
from tests.connection.support import Idler, RealTestCase, Recorder
from tests.connection.test_keepalive import readBack
from tests.support.real import Child, eventually, freePort, listening, scratch
from tests.support.tls import certificate


def serving(protocol):
    return Factory.forProtocol(lambda: protocol)


class ParsingTests(SynchronousTestCase):
    def listen(self, description):
        self.reactor = MemoryReactorClock()
        endpoints.serverFromString(self.reactor, description).listen(Factory.forProtocol(Protocol))
        return (self.reactor.tcpServers or self.reactor.unixServers)[0]

    def test_optionsAreSharedWithTheInnerEndpoint(self):
        port, factory, backlog, interface = self.listen(
            r"heartbeat:readerIdle=60:tcp:80:backlog=7:allIdle=1.5:interface=127.0.0.1:closeGrace=2"
        )
        self.assertEqual((port, backlog, interface), (80, 7, "127.0.0.1"))
        wrapper = factory.buildProtocol(None)
        self.assertEqual(
            (wrapper.readerIdleTime, wrapper.allIdleTime, wrapper.closeGrace), (60, 1.5, 2)
        )

    def test_escapesSurvive(self):
        for inner in r"unix:/a\=b\:c\\d", r"unix:address=/a=b\:c\\d":
            self.assertEqual(self.listen(f"heartbeat:allIdle=1:{inner}")[0], r"/a=b:c\d")

    def test_asPeopleTypeIt(self):
        wrapper = self.listen("HEARTBEAT:readeridle= 5M :keepalive=Yes:tcp:80")[1].buildProtocol(
            None
        )
        self.assertEqual((wrapper.readerIdleTime, wrapper.tcpKeepalive), (300, TCPKeepalive()))

    def test_keepalive(self):
        for text, expected in {
            "30": TCPKeepalive(30),
            "1m, 5,3,90s": TCPKeepalive(60, 5, 3, 90),
            "off": None,
        }.items():
            factory = self.listen(f"heartbeat:keepalive={text}:tcp:80")[1]
            self.assertEqual(factory.buildProtocol(None).tcpKeepalive, expected)

    def test_refusals(self):
        for description, cause in {
            "readerIdle=soon:tcp:80": "readerIdle must be a time",
            "allIdle=-1:tcp:80": "allIdle must be a time",
            "allIdle=0.00001:tcp:80": "allIdle must be",
            "writerIdle=5:tcp:80": "but not writerIdle",
            "keepalive=99999:tcp:80": "idle must be from 1 to 32767",
            "keepalive=1,2,3,4,5:tcp:80": "keepalive must be",
            "readerIdle=5": "needs an endpoint",
            "tcp:80": "needs readerIdle",
        }.items():
            for parse in endpoints.serverFromString, endpoints.clientFromString:
                with self.assertRaisesRegex(ValueError, cause):
                    parse(MemoryReactorClock(), f"heartbeat:{description}")

    def test_followsTheReactorThatItIsGiven(self):
        for option in "readerIdle", "allIdle":
            wrapper = self.listen(f"heartbeat:{option}=60:tcp:80")[1].buildProtocol(None)
            wrapper.makeConnection(transport := StringTransport())
            self.reactor.advance(59)
            self.assertFalse(transport.disconnecting)
            self.reactor.advance(1)
            self.assertTrue(transport.disconnecting)
            wrapper.connectionLost(connectionDone)
            self.assertEqual(self.reactor.getDelayedCalls(), [])


class WrapperTests(SynchronousTestCase):
    def test_aRefusedConnection(self):
        refusing = Factory()
        refusing.buildProtocol = lambda address: None
        self.assertIsNone(IdleTimeoutFactory(refusing, allIdle=1).buildProtocol(None))

    def test_theFactoryHearsEverything(self):
        inner, failures = ClientFactory(), []
        inner.clientConnectionFailed = lambda connector, reason: failures.append(reason)
        factory = IdleTimeoutFactory(inner, allIdle=1)
        factory.doStart()
        factory.clientConnectionFailed(None, "why")
        self.assertEqual((inner.numPorts, failures), (1, ["why"]))

    def test_aroundAProtocolThatHasTheMixin(self):
        inner = Idler(writerIdleTime=4)
        wrapper = IdleTimeoutFactory(serving(inner), readerIdle=10).buildProtocol(None)
        inner.idleTimer = HashedWheelTimer(clock=Clock())
        connection = SimulatedConnection(wrapper, inner.idleTimer)
        self.assertIs(inner.transport, connection.transport)
        connection.advance(3)
        inner.transport.write(b"x")
        connection.advance(7)
        self.assertEqual([event.idleFor for event in inner.events], [4])
        self.assertTrue(connection.closed and inner.reason)
        self.assertEqual(connection.clock.calls, [])
        self.assertNotIn("write", vars(connection.transport))


class RealTests(RealTestCase):
    async def dial(self, description, protocol):
        await endpoints.connectProtocol(endpoints.clientFromString(reactor, description), protocol)
        self.dropAtEnd(protocol.transport)
        return protocol

    async def test_halfClose(self):
        @implementer(IHalfCloseableProtocol)
        class Replier(Recorder):
            def readConnectionLost(self):
                self.transport.write(b"bye")
                self.transport.loseConnection()

            def writeConnectionLost(self):
                pass

        address = await self.listen(
            "heartbeat:allIdle=60:tcp:0:interface=127.0.0.1", serving(Replier())
        )
        client = await self.dial(f"tcp:127.0.0.1:{address.port}", Recorder())
        client.transport.loseWriteConnection()
        await client.lost()
        self.assertEqual(client.received, 3)

    async def test_aTLSClient(self):
        @implementer(IHandshakeListener)
        class Client(Recorder):
            secure = False

            def handshakeCompleted(self):
                self.secure = True

        pem, authority = certificate(scratch(self))
        server = Recorder()
        address = await self.listen(
            f"heartbeat:keepalive=70:ssl:0:interface=127.0.0.1:privateKey={pem}", serving(server)
        )
        description = f"tls:127.0.0.1:{address.port}:trustRoots={authority.parent}"
        endpoint = endpoints.clientFromString(
            reactor, f"heartbeat:readerIdle=1:keepalive=9:{description}"
        )
        client = await endpoint.connect(Factory.forProtocol(Client))
        self.assertIsInstance(client, Client)
        self.assertEqual(readBack(client.transport)[:2], (1, 9))
        await eventually(lambda: server.transport)
        self.assertEqual(readBack(server.transport)[:2], (1, 70))
        await client.lost()
        await server.lost()
        self.assertTrue(client.secure)

    async def test_twistdWeb(self):
        port, directory = freePort(), scratch(self)
        (directory / "page").write_text("hello")
        listen = f"heartbeat:readerIdle=1:tcp:{port}:interface=127.0.0.1"
        Child.python(self, "-m", "twisted", "web", "--path", directory, "--listen", listen)
        await eventually(lambda: listening(port))
        client = await self.dial(f"tcp:127.0.0.1:{port}", Recorder())
        client.transport.write(b"GET /page HTTP/1.1\r\nHost: localhost\r\n\r\n")
        await client.lost()
        self.assertGreater(client.received, len("hello"))


class ImportTests(RealTestCase):
    async def test_light(self):
        heavy = "twisted.internet.reactor", "twisted.web", "treq", "sqlite3", "kazoo", "OpenSSL"
        child = Child.python(
            self,
            "-c",
            "import sys, twisted.plugins.heartbeat_endpoints\n"
            "assert 'heartbeat_tw' not in sys.modules\n"
            "import heartbeat_tw\n"
            "assert heartbeat_tw.__all__ == sorted(heartbeat_tw.__all__)\n"
            f"print([name for name in {heavy} if name in sys.modules])",
        )
        await child.exits()
        self.assertEqual(child.output, "[]\n")
