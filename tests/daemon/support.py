from twisted.internet.testing import StringTransport

from heartbeat_tw._daemon.access import Access
from heartbeat_tw._daemon.lineserver import LineServer


class Transport(StringTransport):
    def abortConnection(self):
        self.disconnecting = True


class LineClient:
    """The line server on a simulated clock, with no socket."""

    def __init__(self, rig, token=None):
        self.rig = rig
        self.server = LineServer(rig.registry, Access(token))
        self.transport = Transport()
        self.server.makeConnection(self.transport)

    def send(self, data=b""):
        if data:
            self.server.dataReceived(data)
        self.rig.clock.advance(0)
        replies = self.transport.value()
        self.transport.clear()
        return replies.decode().splitlines()
