"""
A client for chat_server.py: type lines, and see everyone's.

    python examples/chat_client.py [tcp:127.0.0.1:8750]
"""

import sys

from chat_server import Chat
from twisted.internet import endpoints, stdio, task
from twisted.internet.defer import Deferred
from twisted.protocols.basic import LineReceiver


class Client(Chat):
    def connectionMade(self):
        self.done = Deferred()

    def said(self, line):
        print(line.decode(errors="replace"))

    def connectionLost(self, reason):
        print("disconnected")
        self.done.callback(None)


class Keyboard(LineReceiver):
    delimiter = b"\n"

    def __init__(self, client):
        self.client = client

    def lineReceived(self, line):
        self.client.sendLine(line)

    def connectionLost(self, reason):
        self.client.transport.loseConnection()


async def main(reactor, description="tcp:127.0.0.1:8750"):
    endpoint = endpoints.clientFromString(reactor, description)
    client = await endpoints.connectProtocol(endpoint, Client())
    stdio.StandardIO(Keyboard(client))
    await client.done


if __name__ == "__main__":
    task.react(main, sys.argv[1:])
