"""HeartbeatProtocol beside TimeoutMixin and LoopingCall, on real sockets and in memory."""

import itertools
import json
import resource
import select
import socket
import struct
import subprocess
import sys
import time
from collections.abc import Iterator
from statistics import median

import psutil
from twisted.internet import reactor, task
from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IReactorTime
from twisted.internet.protocol import Factory, connectionDone
from twisted.python.components import proxyForInterface

from benchmarks.harness import ROOT, Table, command, isolated, progress
from benchmarks.heartbeat_servers import PING, servers
from benchmarks.memory_transports import TCP, NoPolling, NoSocket
from heartbeat_tw import HashedWheelTimer

KINDS = ["HeartbeatProtocol", "TimeoutMixin and LoopingCall"]
INTERVAL, TIMEOUT, BLOCK = 1, 3, 4
SILENCED = 100  # one connection in this many


def raiseFileLimit() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def peers(port: int, count: int) -> dict[int, float]:
    """
    Answer pings on `count` connections. After a line on stdin, 1% go silent. At the end of stdin,
    return when each of those last answered, by its port.
    """
    raiseFileLimit()
    poller, sockets, answered = select.epoll(), {}, {}
    poller.register(sys.stdin, select.EPOLLIN)
    silent: set[int] = set()
    ports = {}
    while True:
        for _ in range(min(50, count - len(ports))):
            sock = socket.create_connection(("127.0.0.1", port))
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            sockets[sock.fileno()], ports[sock.fileno()] = sock, sock.getsockname()[1]
            poller.register(sock, select.EPOLLIN)
        for fd, _ in poller.poll(0 if len(ports) < count else -1):
            if fd == sys.stdin.fileno():
                if not sys.stdin.readline():
                    return {ports[fd]: answered.get(fd, 0) for fd in silent}
                silent = set(list(sockets)[::SILENCED])
                continue
            try:
                if not sockets[fd].recv(4096):
                    poller.unregister(fd)
                elif fd not in silent:
                    answered[fd] = time.monotonic()
                    sockets[fd].send(b"pong\r\n")
            except OSError:
                poller.unregister(fd)


def onSockets(kind: str, count: int, calm: float, blocks: int, between: float) -> dict:
    raiseFileLimit()
    verdicts, result, size = {}, {}, psutil.Process().memory_info

    def dead(protocol) -> None:
        verdicts[protocol.transport.getPeer().port] = time.monotonic()
        protocol.transport.abortConnection()

    def sleep(seconds: float):
        return task.deferLater(reactor, seconds)

    async def scenario() -> None:
        factory = Factory.forProtocol(servers(INTERVAL, TIMEOUT, dead)[kind])
        port = reactor.listenTCP(0, factory, backlog=4096, interface="127.0.0.1")
        before = size().rss
        argv = command(peers, port.getHost().port, count)
        pipe = subprocess.PIPE
        with subprocess.Popen(argv, cwd=ROOT, stdin=pipe, stdout=pipe, bufsize=0) as child:
            while port.sessionno < count and child.poll() is None:
                await sleep(0.1)
            await sleep(INTERVAL)
            started = time.process_time()
            await sleep(calm)
            result["cpu"] = (time.process_time() - started) / calm
            result["memory"] = (size().rss - before) / count

            child.stdin.write(b"silence\n")
            await sleep(TIMEOUT + INTERVAL)
            for _ in range(blocks):
                time.sleep(BLOCK)
                await sleep(between)
            silenced = {int(p): at for p, at in json.loads(child.communicate()[0]).items()}
        result["false"] = len(verdicts.keys() - silenced.keys())
        result["silenced"] = len(silenced)
        result["found"] = [verdicts[p] - at for p, at in silenced.items() if p in verdicts]

    running = task.deferLater(reactor, 0, lambda: Deferred.fromCoroutine(scenario()))
    running.addErrback(lambda failure: failure.printTraceback(sys.stderr))
    running.addBoth(lambda _: reactor.stop())
    reactor.run()
    return result


class Answering(NoPolling):
    """Plays the reactor, and peers that answer whatever they are sent."""

    def __init__(self) -> None:
        self.writers: list[TCP] = []
        self.readers: list[TCP] = []
        self.addWriter = self.writers.append

    def connect(self, protocol) -> TCP:
        sock = Answered()
        sock.readers = self.readers
        sock.transport = transport = TCP(protocol, sock, self)
        protocol.makeConnection(transport)
        return transport

    def answer(self) -> int:
        for transport in self.writers:
            transport.doWrite()
        for transport in self.readers:
            transport.doRead()
        count = len(self.readers)
        self.writers.clear()
        self.readers.clear()
        return count


class Answered(NoSocket):
    def send(self, data):
        self.readers.append(self.transport)
        return len(data)


def inMemory(kind: str, count: int, rounds: int) -> dict:
    """Connect, ping and answer `rounds` times on average, and disconnect; with no waiting."""
    # The reactor's real heap and the real wheel, on a time that this function moves.
    now = 0.0
    reactor.seconds = lambda: now
    verdicts: list[object] = []
    protocol = servers(60, 180, verdicts.append)[kind]
    protocol.idleTimer = HashedWheelTimer(clock=proxyForInterface(IReactorTime)(reactor))
    polling, transports, size = Answering(), [], psutil.Process().memory_info
    ticks, steps = itertools.count(), 250  # 25 s, which is before the first ping

    before, started = size().rss, time.process_time()
    for step in range(steps):
        now = next(ticks) / 10
        while len(transports) < count * (step + 1) // steps:
            transports.append(polling.connect(protocol()))
        reactor.runUntilCurrent()

    connected, pings = time.process_time(), 0
    while pings < count * rounds:
        now = next(ticks) / 10
        if kind == "bare":
            for transport in transports[pings % count : pings % count + count // steps]:
                transport.write(PING)
        reactor.runUntilCurrent()
        pings += polling.answer()
    pinging = time.process_time() - connected
    memory = size().rss - before
    assert not verdicts, "a peer that answered was declared dead"

    while transports:
        transports.pop().connectionLost(connectionDone)
    reactor.runUntilCurrent()
    return {
        "ping": pinging / pings * 1e6,
        "connection": (time.process_time() - started - pinging) / count * 1e6,
        "memory": memory / count,
    }


def realTable(quick: bool) -> Table:
    count, *script = (1_000, 1, 1, 0.5) if quick else (15_000, 5, 2, 4)
    rows, results = [], {}
    for kind in KINDS:
        progress(f"{count:,} real connections: {kind}")
        results[kind] = result = isolated(onSockets, kind, count, *script)
        found, ours = result["found"], results[KINDS[0]]
        rows.append(
            [
                kind,
                f"{result['false']:,} of {count - result['silenced']:,}",
                f"{len(found)} of {result['silenced']}",
                f"{median(found):.2f} s, {max(found):.2f} s" if found else "",
                f"{result['cpu']:.0%} of a core ({result['cpu'] / ours['cpu']:.1f}x)",
                f"{result['memory']:,.0f} B ({result['memory'] / ours['memory']:.1f}x)",
            ]
        )
    header = ["server", "false disconnects", "silent peers found", "after (median, worst)"]
    return Table("connections-real", [*header, "CPU", "memory a connection"], rows)


def memoryTable(quick: bool) -> Table:
    count, results = 20_000 if quick else 500_000, {}
    for kind in ["bare", *KINDS]:
        progress(f"{count:,} connections in memory: {kind}")
        results[kind] = isolated(inMemory, kind, count, 2)
    bare, ours = results["bare"], results[KINDS[0]]

    def cell(kind: str, key: str, form: str) -> str:
        added = results[kind][key] - bare[key]
        return f"{form.format(added)} ({added / (ours[key] - bare[key]):.1f}x)"

    forms = {"ping": "{:.1f} us", "connection": "{:.1f} us", "memory": "{:,.0f} B"}
    return Table(
        "connections-memory",
        ["server", "connections", "CPU a heartbeat", "CPU to open and close", "memory"],
        [[kind, f"{count:,}", *(cell(kind, *each) for each in forms.items())] for kind in KINDS],
    )


def run(quick: bool) -> Iterator[Table]:
    yield realTable(quick)
    yield memoryTable(quick)
