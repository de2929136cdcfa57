"""Protocols that this project did not write: never idle while busy, and closed when silent."""

import gc
import weakref
from types import SimpleNamespace

import treq
from autobahn.twisted import websocket as autobahn
from autobahn.twisted.resource import WebSocketResource as AutobahnResource
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from twisted.conch.ssh import factory, keys, transport
from twisted.internet import endpoints, reactor
from twisted.internet.defer import Deferred, gatherResults, succeed
from twisted.internet.interfaces import ISSLTransport, ITCPTransport
from twisted.internet.protocol import ClientFactory, Factory
from twisted.protocols import amp
from twisted.protocols.basic import LineReceiver
from twisted.web import client, http, server, static, websocket
from zope.interface import providedBy

from heartbeat_tw import (
    IdleStateProtocol,
    IdleTimeout,
    IdleTimeoutFactory,
    PingPongProtocol,
    sharedTimer,
)
from tests.connection.support import Idler, Quitter, RealTestCase, Recorder, overEachKind, wireOf
from tests.support.real import eventually, sleep

IDLE, ROUNDS = 0.6, 18  # the rounds last half as long again as the idle time


def mixed(base, **namespace):
    return type(f"Idle{base.__name__}", (IdleStateProtocol, base), namespace)


class ForeignTestCase(RealTestCase):
    async def busyThenSilent(self, wire, speak):
        for _ in range(ROUNDS):
            self.assertFalse(wire.disconnecting or wire.disconnected, "closed while busy")
            await speak()
            await sleep(IDLE / 12)
        await eventually(lambda: wire.disconnected, what="closed when silent")


class Add(amp.Command):
    arguments = response = ((b"n", amp.Integer()),)


class Switch(amp.ProtocolSwitchCommand):
    pass


class Adder(IdleStateProtocol, amp.AMP):
    @Add.responder
    def add(self, n):
        return {"n": n + 1}

    @Switch.responder
    def switch(self):
        return Recorder()


class StreamTests(ForeignTestCase):
    @overEachKind
    async def test_lineReceiver(self, kind):
        lines = []
        near = mixed(LineReceiver, lineReceived=lambda self, line: lines.append(line))()
        _, far = await self.connect(near, LineReceiver(), kind)
        near.setIdleTimes(reader=IDLE)
        await self.busyThenSilent(wireOf(near.transport), lambda: succeed(far.sendLine(b"hi")))
        self.assertEqual(lines, [b"hi"] * ROUNDS)

    @overEachKind
    async def test_writesAreSeen(self, kind):
        near, _ = await self.connect(Quitter(), Recorder(), kind)
        near.setIdleTimes(writer=IDLE)
        write = near.transport.writeSequence
        await self.busyThenSilent(wireOf(near.transport), lambda: succeed(write([b"x"])))

    @overEachKind
    async def test_amp(self, kind):
        near, far = await self.connect(Adder(), amp.AMP(), kind)
        near.setIdleTimes(reader=IDLE)

        async def speak():
            self.assertEqual(await far.callRemote(Add, n=1), {"n": 2})

        await self.busyThenSilent(wireOf(near.transport), speak)
        self.assertIsNone(near.transport)

    async def test_ampProtocolSwitch(self):
        near, far = await self.connect(Adder(), amp.AMP())
        await far.callRemote(Switch, ClientFactory.forProtocol(Recorder))
        near.setIdleTimes(reader=IDLE)
        await self.busyThenSilent(near.transport, lambda: succeed(far.transport.write(b"x")))
        self.assertEqual(near.innerProtocol.received, ROUNDS)

    async def test_ssh(self):
        key = keys.Key(Ed25519PrivateKey.generate())
        hostKeys = factory.SSHFactory()
        hostKeys.protocol = mixed(transport.SSHServerTransport)
        hostKeys.publicKeys = {b"ssh-ed25519": key.public()}
        hostKeys.privateKeys = {b"ssh-ed25519": key}
        hostKeys.startFactory()
        near, far, secure = hostKeys.buildProtocol(None), transport.SSHClientTransport(), []
        far.verifyHostKey = lambda key, fingerprint: succeed(True)
        far.connectionSecure = lambda: secure.append(True)
        await self.connect(near, far)
        await eventually(lambda: secure)
        near.setIdleTimes(reader=IDLE)
        await self.busyThenSilent(near.transport, lambda: succeed(far.sendIgnore(b"x")))

    @overEachKind
    async def test_pingPong(self, kind):
        near, _ = await self.connect(PingPongProtocol(), PingPongProtocol(), kind)
        heard = near.whenHeard()
        near.pingNow()
        self.assertTrue(await heard)
        await eventually(lambda: near.roundTripTime is not None)
        self.assertTrue(0 < near.roundTripTime < 20)


class TransportTests(RealTestCase):
    @overEachKind
    async def test_keepsItsIdentityAndInterfaces(self, kind):
        watched, _ = await self.connect(Idler(readerIdleTime=60), Recorder(), kind)
        bare, _ = await self.connect(Recorder(), Recorder(), kind)
        self.assertIs(type(watched.transport), type(bare.transport))
        self.assertEqual(list(providedBy(watched.transport)), list(providedBy(bare.transport)))
        self.assertTrue(ITCPTransport.providedBy(watched.transport))
        if kind == "startTLS":
            self.assertTrue(ISSLTransport.providedBy(watched.transport))

    async def test_freedWithoutTheCycleCollector(self):
        gc.disable()
        self.addCleanup(gc.enable)
        references = []

        class Remembered(PingPongProtocol):
            pingInterval = 0.1

            def connectionMade(self):
                references.extend([weakref.ref(self), weakref.ref(self.transport)])
                self.whenHeard()

        address = await self.listen("tcp:0:interface=127.0.0.1", Factory.forProtocol(Remembered))
        endpoint = endpoints.TCP4ClientEndpoint(reactor, "127.0.0.1", address.port)
        await (await endpoints.connectProtocol(endpoint, Recorder())).lost()
        self.assertEqual([reference() for reference in references], [None, None])


class Chatter:
    """Either end of a Twisted WebSocket."""

    def __init__(self):
        self.messages = []

    def buildProtocol(self, request):
        return self

    def negotiationStarted(self, transport):
        self.transport = transport

    def textMessageReceived(self, message):
        self.messages.append(message)

    def negotiationFinished(self, *args):
        pass

    connectionLost = negotiationFinished


class WebTests(ForeignTestCase):
    """Each runs with the mixin on HTTPChannel and with the wrapper, with and without TLS."""

    async def serve(self, resource, how, secure):
        """A site's port, and a list that gets the socket of each connection."""
        site, wires = server.Site(resource, timeout=None), []
        self.addCleanup(eventually, lambda: not sharedTimer().getDelayedCalls())

        class Channel(http.HTTPChannel):
            def connectionMade(self):
                wires.append(wireOf(self.transport))
                super().connectionMade()

        site.protocol = (
            mixed(Channel, readerIdleTime=IDLE, closeGrace=0.2) if how == "mixin" else Channel
        )
        wrapped = site if how == "mixin" else IdleTimeoutFactory(site, IDLE, closeGrace=0.2)
        if secure:
            port = reactor.listenSSL(0, wrapped, secure[0], interface="127.0.0.1")
        else:
            port = reactor.listenTCP(0, wrapped, interface="127.0.0.1")
        self.addCleanup(port.stopListening)
        endpoint = endpoints.TCP4ClientEndpoint(reactor, "127.0.0.1", port.getHost().port)
        return endpoints.wrapClientTLS(secure[1], endpoint) if secure else endpoint, wires

    def eachWay(self, test):
        ways = [
            (how, secure) for how in ("mixin", "wrapper") for secure in (None, self.tlsOptions())
        ]
        return gatherResults(
            [Deferred.fromCoroutine(test(*way)) for way in ways], consumeErrors=True
        )

    def test_treq(self):
        async def test(how, secure):
            page = static.Data(b"hello", "text/plain")
            page.isLeaf = True
            endpoint, wires = await self.serve(page, how, secure)
            pool = client.HTTPConnectionPool(reactor)
            self.addCleanup(pool.closeCachedConnections)
            route = SimpleNamespace(endpointForURI=lambda uri: endpoint)
            agent = client.Agent.usingEndpointFactory(reactor, route, pool)

            async def speak():
                response = await treq.get("http://localhost/", agent=agent)
                self.assertEqual(await response.content(), b"hello")

            await speak()
            await self.busyThenSilent(wires[0], speak)
            self.assertEqual(len(wires), 1)

        return self.eachWay(test)

    def test_twistedWebSocket(self):
        async def test(how, secure):
            near, far = Chatter(), Chatter()
            resource = websocket.WebSocketResource(near)
            resource.isLeaf = True
            endpoint, wires = await self.serve(resource, how, secure)
            route = SimpleNamespace(endpointForURI=lambda uri: endpoint)
            await websocket.WebSocketClientEndpoint(route, "ws://localhost/").connect(far)
            self.dropAtEnd(far.transport.transport)
            await self.busyThenSilent(wires[0], lambda: succeed(far.transport.sendTextMessage("x")))
            self.assertEqual(near.messages, ["x"] * ROUNDS)

        return self.eachWay(test)

    def test_autobahnWebSocket(self):
        async def test(how, secure):
            messages = []

            class Near(autobahn.WebSocketServerProtocol):
                def onMessage(self, payload, isBinary):
                    messages.append(payload)

                def connectionLost(self, reason):
                    messages.append(reason.type)
                    super().connectionLost(reason)

            serving = autobahn.WebSocketServerFactory()
            serving.protocol = Near
            dialling = autobahn.WebSocketClientFactory("ws://localhost/")
            dialling.protocol = autobahn.WebSocketClientProtocol
            for each in serving, dialling:
                each.setProtocolOptions(openHandshakeTimeout=0)
            endpoint, wires = await self.serve(AutobahnResource(serving), how, secure)
            far = await endpoint.connect(dialling)
            self.dropAtEnd(far.transport)
            await eventually(lambda: far.state == far.STATE_OPEN)
            await self.busyThenSilent(wires[0], lambda: succeed(far.sendMessage(b"x")))
            self.assertEqual(messages, [b"x"] * ROUNDS + [IdleTimeout])

        return self.eachWay(test)
