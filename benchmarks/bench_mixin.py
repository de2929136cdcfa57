"""What IdleStateProtocol adds to a bare protocol, beside three callLaters and TimeoutMixin."""

from collections.abc import Iterator
from time import process_time

import psutil
from twisted.internet import reactor
from twisted.internet.protocol import Protocol, connectionDone
from twisted.protocols.policies import TimeoutMixin

from benchmarks import memory_transports
from benchmarks.harness import Table, isolated, progress
from heartbeat_tw import IdleStateProtocol

READER, WRITER, ALL = 600, 150, 130  # long enough that none comes due in a run
TRANSPORTS = {"TCP": "TCP", "String": "StringTransport"}


class Bare(Protocol):
    def dataReceived(self, data):
        self.transport.write(data)


class Mixin(IdleStateProtocol, Protocol):
    readerIdleTime, writerIdleTime, allIdleTime = READER, WRITER, ALL

    def dataReceived(self, data):
        self.transport.write(data)


class ByHand(Protocol):
    def connectionMade(self):
        self.reader = reactor.callLater(READER, self.idle)
        self.writer = reactor.callLater(WRITER, self.idle)
        self.all = reactor.callLater(ALL, self.idle)

    def dataReceived(self, data):
        self.reader.reset(READER)
        self.all.reset(ALL)
        self.transport.write(data)
        self.writer.reset(WRITER)
        self.all.reset(ALL)

    def connectionLost(self, reason):
        self.reader.cancel()
        self.writer.cancel()
        self.all.cancel()

    def idle(self):
        pass


class Timeout(TimeoutMixin, Protocol):
    def connectionMade(self):
        self.setTimeout(READER)

    def dataReceived(self, data):
        self.resetTimeout()
        self.transport.write(data)

    def connectionLost(self, reason):
        self.setTimeout(None)


KINDS = {
    "bare": Bare,
    "IdleStateProtocol": Mixin,
    "three callLaters": ByHand,
    "TimeoutMixin": Timeout,
}


def connect(kind: str, transport: str, count: int) -> list:
    protocol, make = KINDS[kind], getattr(memory_transports, transport)
    transports = []
    for _ in range(count):
        each = make(protocol())
        each.protocol.makeConnection(each)
        transports.append(each)
    reactor.runUntilCurrent()  # where the reactor puts new calls in its heap
    return transports


def disconnect(transports: list) -> None:
    while transports:
        transports.pop().connectionLost(connectionDone)
    reactor.runUntilCurrent()  # and where it takes cancelled ones out


def connectionCosts(kind: str, transport: str, count: int, repeats: int) -> dict[str, float]:
    """Microseconds to make and lose a connection, and its bytes once it has had a message."""
    disconnect(connect(kind, transport, 100))
    size = psutil.Process().memory_info
    before = size().rss
    transports = connect(kind, transport, count)
    for each in transports:
        each.doRead()
        each.flush()
    memory = (size().rss - before) / count
    disconnect(transports)
    times = []
    for _ in range(repeats):
        started = process_time()
        disconnect(connect(kind, transport, count))
        times.append(process_time() - started)
    return {"connection": min(times) / count * 1e6, "memory": memory}


def messageCost(kind: str, transport: str, repeats: int) -> float:
    """Microseconds to read a message, write it back and send it."""
    transports = connect(kind, transport, 1000)
    round = transports * 10
    times = []
    for _ in range(repeats):
        started = process_time()
        for each in round:
            each.doRead()
            each.flush()
        times.append(process_time() - started)
    return min(times) / len(round) * 1e6


def costs(kind: str, transport: str, count: int, repeats: int) -> dict[str, float]:
    result = connectionCosts(kind, transport, count, repeats)
    return {"message": messageCost(kind, transport, repeats * 15), **result}


def run(quick: bool) -> Iterator[Table]:
    count, repeats, runs = (20_000, 2, 1) if quick else (50_000, 3, 2)
    rows = []
    for transport, label in TRANSPORTS.items():
        progress(f"{count:,} connections on {label}")
        # Each kind in turn, and then again, so that a slow spell of the machine hits all alike.
        results = [
            (kind, isolated(costs, kind, transport, count, repeats))
            for _ in range(runs)
            for kind in KINDS
        ]
        keys = ("message", "connection", "memory")
        best = {
            kind: [min(result[key] for name, result in results if name == kind) for key in keys]
            for kind in KINDS
        }
        bare = best.pop("bare")
        added = {k: [x - b for x, b in zip(best[k], bare, strict=True)] for k in best}
        for kind, figures in added.items():
            message, connection, memory = figures
            cells = [f"{message:.2f} us", f"{connection:.1f} us", f"{memory:,.0f} B"]
            if kind != "IdleStateProtocol":
                ours = added["IdleStateProtocol"]
                cells = [
                    f"{c} ({x / o:.1f}x)" for c, x, o in zip(cells, figures, ours, strict=True)
                ]
            rows.append([label, kind, *cells])
    yield Table("mixin", ["transport", "watched by", "a message", "a connection", "memory"], rows)
