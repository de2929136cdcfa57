"""Adding the base class harms no class and no test."""

import importlib
import sys
from types import SimpleNamespace
from unittest import mock

from autobahn.twisted.websocket import WebSocketServerFactory, WebSocketServerProtocol
from twisted.internet.protocol import Protocol, connectionDone
from twisted.internet.task import Clock
from twisted.trial.unittest import SynchronousTestCase, TestCase

from heartbeat_tw import HashedWheelTimer, HeartbeatProtocol, IdleStateProtocol, PingPongProtocol
from heartbeat_tw.testing import SimulatedConnection
from tests.connection.support import Idler, Pinger
from tests.support.real import ROOT, Child, scratch

HANDSHAKE = (
    b"GET / HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n\r\n"
)


class ClassTests(SynchronousTestCase):
    def test_twoPrivateNames(self):
        connection = SimulatedConnection(protocol := PingPongProtocol())
        protocol.setIdleTimes(all=1)
        protocol.whenHeard()
        connection.advance(1000)
        owners = IdleStateProtocol, HeartbeatProtocol, PingPongProtocol, protocol
        names = {name for owner in owners for name in vars(owner) if not name.endswith("__")}
        self.assertEqual(
            {name for name in names if name.startswith("_")},
            {"_heartbeatMonitor", "_heartbeatDriver"},
        )

    def test_twistedsWebSocketIsRefused(self):
        for mixin in IdleStateProtocol, HeartbeatProtocol:
            with self.assertRaisesRegex(TypeError, "protocols.websocket.WebSocketHeartbeat"):
                type("Chat", (mixin,), {"negotiationStarted": lambda self, transport: None})

    def test_autobahnInEitherOrder(self):
        bases = HeartbeatProtocol, WebSocketServerProtocol
        for order in bases, bases[::-1]:
            factory = WebSocketServerFactory()
            factory.setProtocolOptions(openHandshakeTimeout=0)
            factory.protocol = type("Socket", order, {})
            connection = SimulatedConnection(factory.buildProtocol(None))
            connection.receive(HANDSHAKE)
            connection.sent()
            connection.advance(60)
            self.assertEqual(connection.sent(), b"\x89\x00")
            connection.protocol.sendPing(b"own")
            self.assertEqual(connection.sent(), b"\x89\x03own")


class FakeTransportTests(SynchronousTestCase):
    def connect(self, protocol, transport):
        self.clock = Clock()
        protocol.idleTimer = HashedWheelTimer(clock=self.clock)
        protocol.makeConnection(transport)
        return protocol

    def test_whateverIsMissing(self):
        class Slotted:
            __slots__ = ()

            def write(self, data):
                pass

        for transport in None, object(), Slotted(), SimpleNamespace(write=[].append):
            before = getattr(transport, "write", None)
            protocol = self.connect(Idler(readerIdleTime=1), transport)
            protocol.dataReceived(b"x")
            self.clock.advance(1)
            protocol.connectionLost(connectionDone)
            self.assertEqual((protocol.received, len(protocol.events)), (1, 1))
            self.assertFalse(hasattr(transport, "writeSequence") or self.clock.calls)
            self.assertEqual(getattr(transport, "write", None), before)

    def test_aMock(self):
        protocol = self.connect(Pinger(), transport := mock.Mock())
        protocol.pingNow()
        transport.write.assert_called_once_with(b"?")
        protocol.connectionLost(connectionDone)
        transport.write.assert_called_once_with(b"?")

    def test_neverConnected(self):
        protocol, written = PingPongProtocol(), []
        protocol.transport = SimpleNamespace(write=written.append, disconnecting=False)
        protocol.dataReceived(b"ping\r\npong\r\n")
        self.assertEqual(written, [b"pong\r\n"])


# Twisted's tests of its own protocols, which are full of fake transports.
SUITES = {
    "twisted.protocols.test.test_basic": "twisted.protocols.basic.LineReceiver"
    " twisted.protocols.basic.LineOnlyReceiver twisted.protocols.basic.IntNStringReceiver"
    " twisted.protocols.basic.NetstringReceiver",
    "twisted.test.test_amp": "twisted.protocols.amp.BinaryBoxProtocol",
    "twisted.test.test_memcache": "",
    "twisted.test.test_postfix": "",
    "twisted.web.test.test_http": "",
    "twisted.conch.test.test_telnet": "twisted.conch.telnet.Telnet",
    "twisted.spread.test.test_banana": "twisted.spread.banana.Banana",
    "twisted.words.test.test_irc": "twisted.words.protocols.irc.IRC",
}


def runTwistedsTests():
    """With the mixin put into the base classes of all those protocols."""
    from twisted.scripts.trial import run

    class Watched(IdleStateProtocol, Protocol):
        pass

    for name in " ".join(SUITES.values()).split():
        module, _, attribute = name.rpartition(".")
        kind = getattr(importlib.import_module(module), attribute)
        kind.__bases__ = tuple(Watched if base is Protocol else base for base in kind.__bases__)
        assert issubclass(kind, Watched)
    sys.argv[1:] = ["--reporter=text", "--temp-directory", sys.argv[1], *SUITES]
    run()


class TwistedsOwnTests(TestCase):
    async def test_theyStillPass(self):
        program = f"import {__name__} as tests; tests.runTwistedsTests()"
        child = Child.python(self, "-c", program, scratch(self) / "trial", cwd=ROOT)
        self.assertEqual(await child.exits(60), 0, child.output[-5000:])
