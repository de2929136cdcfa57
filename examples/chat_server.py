"""
A chat server that pings quiet clients and drops silent ones.

    python examples/chat_server.py [tcp:8750:interface=127.0.0.1]
"""

import itertools
import sys

from twisted.internet import endpoints, task
from twisted.internet.defer import Deferred
from twisted.internet.protocol import Factory
from twisted.protocols.basic import LineReceiver

from heartbeat_tw import IdleStateProtocol


class Chat(IdleStateProtocol, LineReceiver):
    """What both ends do: ping when all is quiet, and close when the other end is silent."""

    readerIdleTime, writerIdleTime, allIdleTime = 60, 15, 13
    delimiter = b"\n"

    def readerIdle(self, event):
        print(f"nothing heard for {event.idleFor:.0f} s: closing")
        self.transport.loseConnection()

    def writerIdle(self, event):
        self.sendLine(b"ping")  # we only listen, and the other end must hear us too

    def allIdle(self, event):
        self.sendLine(b"ping")

    def lineReceived(self, line):
        line = line.strip()
        if line == b"ping":
            self.sendLine(b"pong")
        elif line and line != b"pong":
            self.said(line)


class Member(Chat):
    def connectionMade(self):
        self.name = f"guest{next(self.factory.numbers)}".encode()
        self.factory.members.add(self)
        self.sendLine(b"you are " + self.name)

    def connectionLost(self, reason):
        self.factory.members.remove(self)
        self.factory.broadcast(self.name + b" left")

    def said(self, line):
        self.factory.broadcast(self.name + b": " + line)


class Room(Factory):
    protocol = Member

    def __init__(self):
        self.members = set()
        self.numbers = itertools.count(1)

    def broadcast(self, line):
        for member in self.members:
            member.sendLine(line)


async def main(reactor, description="tcp:8750:interface=127.0.0.1"):
    await endpoints.serverFromString(reactor, description).listen(Room())
    print(f"listening on {description}")
    await Deferred()  # until interrupted


if __name__ == "__main__":
    task.react(main, sys.argv[1:])
