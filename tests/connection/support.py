"""Real connections of each kind, and protocols that record what happens to them."""

import functools
import socket
import time

from twisted.internet import endpoints, reactor, ssl, task
from twisted.internet.defer import Deferred, DeferredList
from twisted.internet.protocol import Factory, Protocol
from twisted.protocols.policies import ProtocolWrapper
from twisted.trial.unittest import TestCase

from heartbeat_tw import HeartbeatProtocol, IdleStateProtocol
from tests.support.real import eventually, scratch
from tests.support.tls import certificate

KINDS = ("tcp", "unix", "tls", "startTLS")


def overEachKind(test):
    """Run an async test that takes a kind of connection for every kind, side by side."""

    @functools.wraps(test)
    async def run(self):
        running = [Deferred.fromCoroutine(test(self, kind)) for kind in KINDS]
        results = await DeferredList(running, consumeErrors=True)
        for kind, (passed, failure) in zip(KINDS, results, strict=True):
            if not passed:
                self.fail(f"over {kind}:\n{failure.getTraceback()}")

    del run.__wrapped__  # or pytest would look for a fixture named kind
    return run


def wireOf(transport):
    while isinstance(transport, ProtocolWrapper):
        transport = transport.transport
    return transport


class RealTestCase(TestCase):
    timeout = 60

    def tlsOptions(self):
        server, authority = certificate(scratch(self))
        trust = ssl.Certificate.loadPEM(authority.read_bytes())
        return (
            ssl.PrivateCertificate.loadPEM(server.read_bytes()).options(),
            ssl.optionsForClientTLS("localhost", trust),
        )

    def dropAtEnd(self, transport):
        wire = wireOf(transport)

        async def drop():
            wire.abortConnection()
            await eventually(lambda: wire.disconnected)

        self.addCleanup(drop)

    async def listen(self, description, factory):
        port = await endpoints.serverFromString(reactor, description).listen(factory)
        self.addCleanup(port.stopListening)
        return port.getHost()

    async def connect(self, server, client, kind="tcp"):
        """Connect two protocols, and return them."""
        if kind == "unix":
            path = str(scratch(self) / "socket")
            listener = endpoints.UNIXServerEndpoint(reactor, path)
        elif kind == "tls":
            serving, verifying = self.tlsOptions()
            listener = endpoints.SSL4ServerEndpoint(reactor, 0, serving, interface="127.0.0.1")
        else:
            listener = endpoints.TCP4ServerEndpoint(reactor, 0, interface="127.0.0.1")
        if kind == "startTLS":
            serving, verifying = self.tlsOptions()
        factory = Factory()
        factory.buildProtocol = lambda address: server
        port = await listener.listen(factory)
        try:
            if kind == "unix":
                dialler = endpoints.UNIXClientEndpoint(reactor, path)
            else:
                dialler = endpoints.TCP4ClientEndpoint(reactor, "127.0.0.1", port.getHost().port)
            if kind == "tls":
                dialler = endpoints.wrapClientTLS(verifying, dialler)
            await endpoints.connectProtocol(dialler, client)
            self.dropAtEnd(client.transport)
            await eventually(lambda: server.transport)
            self.dropAtEnd(server.transport)
        finally:
            await port.stopListening()
        if kind == "startTLS":
            server.transport.startTLS(serving)
            client.transport.startTLS(verifying)
        if "tls" in kind.lower():
            ends = [
                e.transport if kind == "tls" else e.transport.protocol for e in (server, client)
            ]
            await eventually(lambda: all(end._handshakeDone for end in ends))
        return server, client

    def repeat(self, interval, function, *args):
        loop = task.LoopingCall(function, *args)
        loop.start(interval)
        self.addCleanup(lambda: loop.running and loop.stop())
        return loop


class Recorder(Protocol):
    received = 0
    reason = None

    def dataReceived(self, data):
        self.received += len(data)

    def connectionLost(self, reason):
        self.reason, self.lostAt = reason, time.monotonic()

    async def lost(self):
        """The exception that connectionLost was given."""
        await eventually(lambda: self.reason is not None, what="connectionLost")
        return self.reason.value


class Idler(IdleStateProtocol, Recorder):
    """Records idle events, and does nothing about them."""

    def __init__(self, **settings):
        self.events = []
        for name, value in settings.items():
            setattr(self, name, value)

    def readerIdle(self, event):
        self.events.append(event)

    writerIdle = allIdle = readerIdle


class Quitter(Idler):
    """Closes on any idle event, in the plain way."""

    def readerIdle(self, event):
        self.events.append(event)
        self.transport.loseConnection()

    writerIdle = allIdle = readerIdle


class Pinger(HeartbeatProtocol, Recorder):
    def __init__(self, **settings):
        self.pings = []
        for name, value in settings.items():
            setattr(self, name, value)

    def sendPing(self):
        self.pings.append(self.idleTimer.seconds() if self.idleTimer else time.monotonic())
        self.transport.write(b"?")


class SlowReader(Recorder):
    """Takes about 1.5 MB a second, and answers each `?` when it gets to it."""

    resuming = None

    def connectionMade(self):
        wire = wireOf(self.transport)
        wire.bufferSize = 32768
        wire.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
        self.wire = wire

    def dataReceived(self, data):
        self.received += len(data) - data.count(b"?")
        if b"?" in data:
            self.transport.write(b"!")
        if not (self.resuming and self.resuming.active()) and self.wire.connected:
            self.transport.pauseProducing()
            self.resuming = reactor.callLater(0.02, self.transport.resumeProducing)

    def connectionLost(self, reason):
        super().connectionLost(reason)
        if self.resuming and self.resuming.active():
            self.resuming.cancel()


class StuckProducer:
    """Never finishes, so a polite close would wait for it for ever."""

    def pauseProducing(self):
        pass

    resumeProducing = stopProducing = pauseProducing


class Tampered:
    """A real socket, with some of its methods replaced."""

    def __init__(self, sock, **methods):
        self._sock = sock
        vars(self).update(methods)

    def __getattr__(self, name):
        return getattr(self._sock, name)
