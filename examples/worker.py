"""
A worker for worker_client.py: it answers each line with its own name.

    python examples/worker.py NAME PORT [--registry tcp:127.0.0.1:8740]

With --registry it announces itself to `twistd heartbeat`, and leaves on Ctrl-C.
"""

import argparse
import sys

from twisted.internet import reactor
from twisted.internet.protocol import Factory
from twisted.logger import globalLogBeginner, textFileLogObserver

from heartbeat_tw import PingPongProtocol
from heartbeat_tw.client import Announcer


class Worker(PingPongProtocol):
    def messageReceived(self, line):
        self.sendLine(self.factory.name.encode())


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("name")
    parser.add_argument("port", type=int)
    parser.add_argument("--registry", action="append", help="a daemon; may be repeated")
    options = parser.parse_args()
    globalLogBeginner.beginLoggingTo([textFileLogObserver(sys.stdout)])

    factory = Factory.forProtocol(Worker)
    factory.name = options.name
    port = reactor.listenTCP(options.port, factory, interface="127.0.0.1")
    if options.registry:
        address = f"127.0.0.1:{port.getHost().port}"
        announcer = Announcer(options.registry, "workers", options.name, address=address, ttl=3)
        announcer.startService()
        reactor.addSystemEventTrigger("before", "shutdown", announcer.stopService)
    reactor.run()


if __name__ == "__main__":
    main()
