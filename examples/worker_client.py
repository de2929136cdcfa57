"""
Keeps getting answers from worker.py, while you kill workers or freeze them (kill -STOP).

With a registry, which says where the workers are:

    twistd -n heartbeat &
    python examples/worker.py one 0 --registry tcp:127.0.0.1:8740 &
    python examples/worker.py two 0 --registry tcp:127.0.0.1:8740 &
    python examples/worker_client.py --registry http://127.0.0.1:8741

With none:

    python examples/worker.py one 9001 &
    python examples/worker.py two 9002 &
    python examples/worker_client.py tcp:127.0.0.1:9001 tcp:127.0.0.1:9002
"""

import argparse
import itertools
from collections import deque

from twisted.internet import task
from twisted.internet.defer import Deferred
from twisted.internet.error import ConnectionClosed
from twisted.internet.protocol import Factory

from heartbeat_tw import MissedPings, PingPongProtocol
from heartbeat_tw.client import Directory, NoLivePeer, PeerPool


class Link(PingPongProtocol):
    pingInterval = 0.5
    failureDetector = MissedPings(2)

    def connectionMade(self):
        self.questions = deque()

    def ask(self, question):
        self.questions.append(answer := Deferred())
        self.sendLine(question)
        return answer

    def messageReceived(self, line):
        self.questions.popleft().callback(line.decode())

    def connectionLost(self, reason):
        while self.questions:
            self.questions.popleft().errback(reason)


async def ask(pool, question):
    """A worker can die with a question in hand, so ask again: the pool will give another."""
    while True:
        try:
            link = await pool.acquire()
            return await link.ask(question)
        except (ConnectionClosed, NoLivePeer) as error:
            print(f"asking again: {error}")


async def main(reactor):
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("workers", nargs="*", help="their endpoints, if there is no registry")
    parser.add_argument("--registry", action="append", help="a daemon's URL; may be repeated")
    options = parser.parse_args()
    if bool(options.workers) == bool(options.registry):
        parser.error("give either workers or --registry")

    peers = options.workers
    if options.registry:
        peers = Directory(options.registry, "workers")
        peers.subscribe(lambda member: print(f"{member.id}: {member.state}"))
        peers.startService()
    pool = PeerPool(peers, Factory.forProtocol(Link), size=3)
    pool.startService()

    for number in itertools.count(1):
        print(f"answer {number} from {await ask(pool, b'who is there?')}")
        await task.deferLater(reactor, 0.1)


if __name__ == "__main__":
    task.react(main)
