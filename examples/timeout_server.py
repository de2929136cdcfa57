"""
An echo server that drops silent clients with Twisted's TimeoutMixin. One line puts it on a wheel.

    python examples/timeout_server.py --timeout 10
    nc 127.0.0.1 8000
"""

import argparse

from twisted.internet import reactor
from twisted.internet.protocol import Factory
from twisted.protocols.basic import LineReceiver
from twisted.protocols.policies import TimeoutMixin

from heartbeat_tw import HashedWheelTimer


class Echo(LineReceiver, TimeoutMixin):
    callLater = HashedWheelTimer().callLater  # the one line

    delimiter = b"\n"

    def connectionMade(self):
        self.setTimeout(self.factory.timeout)

    def lineReceived(self, line):
        self.resetTimeout()
        self.sendLine(line)

    def timeoutConnection(self):
        self.sendLine(b"Silent for too long. Goodbye.")
        self.transport.loseConnection()

    def connectionLost(self, reason):
        self.setTimeout(None)


def main():
    parser = argparse.ArgumentParser(description="Echo lines, and drop silent clients.")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--timeout", type=float, default=30, help="seconds of silence allowed")
    options = parser.parse_args()

    factory = Factory.forProtocol(Echo)
    factory.timeout = options.timeout
    listener = reactor.listenTCP(options.port, factory, interface="127.0.0.1")
    print(f"Listening on port {listener.getHost().port}", flush=True)
    reactor.run()


if __name__ == "__main__":
    main()
