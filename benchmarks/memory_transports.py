"""Transports with no kernel behind them, so that a benchmark sees only the cost in Python."""

from twisted.internet import tcp
from twisted.internet.testing import StringTransport

MESSAGE = b"pong\r\n"


class NoSocket:
    """Always has `MESSAGE` to read, and takes whatever is sent."""

    def recv(self, size):
        return MESSAGE

    def send(self, data):
        return len(data)

    def getsockopt(self, *args):
        return bytes(args[-1])

    def ignore(self, *args):
        return 0

    setblocking = fileno = shutdown = close = setsockopt = ignore


class NoPolling:
    def ignore(self, descriptor):
        pass

    addReader = removeReader = addWriter = removeWriter = ignore


class TCP(tcp.Server):
    """Twisted's own TCP transport, on a socket that is not there."""

    def __init__(self, protocol, socket=NoSocket(), polling=NoPolling()):  # noqa: B008
        super().__init__(socket, protocol, ("127.0.0.1", 1), None, 0, polling)

    def flush(self):
        self.doWrite()


class String(StringTransport):
    """Twisted's transport for tests, driven in the same way."""

    def __init__(self, protocol):
        super().__init__()
        self.protocol = protocol

    def doRead(self):
        self.protocol.dataReceived(MESSAGE)

    def flush(self):
        self.clear()

    def connectionLost(self, reason):
        protocol, self.protocol = self.protocol, None
        protocol.connectionLost(reason)
