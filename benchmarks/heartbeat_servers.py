"""One heartbeat server, written with HeartbeatProtocol and with Twisted's own tools."""

from twisted.internet.protocol import Protocol
from twisted.internet.task import LoopingCall
from twisted.protocols.policies import TimeoutMixin

from heartbeat_tw import Deadline, HeartbeatProtocol

PING = b"ping\r\n"


def servers(interval, timeout, dead):
    """Protocols by name. Each pings every `interval`, and calls `dead(self)` after `timeout`."""

    class Bare(Protocol):
        def dataReceived(self, data):
            pass

    class Ours(HeartbeatProtocol, Protocol):
        pingInterval, failureDetector = interval, Deadline(timeout)

        def dataReceived(self, data):
            pass

        def sendPing(self):
            self.transport.write(PING)

        def peerDead(self, reason):
            dead(self)

    class Stock(TimeoutMixin, Protocol):
        def connectionMade(self):
            self.setTimeout(timeout)
            self.pings = LoopingCall(self.sendPing)
            self.pings.start(interval, now=False)

        def dataReceived(self, data):
            self.resetTimeout()

        def connectionLost(self, reason):
            self.setTimeout(None)
            self.pings.stop()

        def sendPing(self):
            self.transport.write(PING)

        def timeoutConnection(self):
            dead(self)

    return {"bare": Bare, "HeartbeatProtocol": Ours, "TimeoutMixin and LoopingCall": Stock}
