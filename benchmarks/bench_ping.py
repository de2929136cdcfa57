"""Server CPU for an acknowledged ping, beside a warm ZooKeeper's session ping."""

import socket
import struct
import time
from collections.abc import Iterator, Sequence

from benchmarks import servers
from benchmarks.harness import Table, progress
from examples.local_cluster import JAR

# ZooKeeper's framing: a session request, and a ping with the size of its reply.
SESSION = struct.pack("!iiqiqi16s?", 45, 0, 0, 600_000, 0, 16, b"", False)
ZOOKEEPER = struct.pack("!iii", 8, -2, 11), 20
OURS = b"ping\n", len(b"pong\n")


def oneRound(connections: Sequence[socket.socket], request: bytes, size: int, over: float) -> None:
    started, gap = time.monotonic(), over / len(connections)
    for n, connection in enumerate(connections):
        while gap and time.monotonic() < started + n * gap:
            pass
        connection.send(request)
    # Last first: on loopback, a server would be charged for waking this process at each reply.
    for connection in reversed(connections):
        if len(connection.recv(size, socket.MSG_WAITALL)) != size:
            raise ConnectionError("the server closed a connection")


def measure(
    server: servers.Server,
    connections: Sequence[socket.socket],
    ping: tuple[bytes, int],
    pings: int,
) -> list[float]:
    """Microseconds a ping: in bursts, and with every connection pinging once a second."""
    rounds, costs = max(1, pings // len(connections)), []
    for _ in range(rounds):  # to warm up
        oneRound(connections, *ping, 0)
    for over, count in (0, rounds), (1, min(rounds, 3)):
        before = server.cpu()
        for _ in range(count):
            oneRound(connections, *ping, over)
        costs.append((server.cpu() - before) / count / len(connections) * 1e6)
    return costs


def ours(count: int, pings: int) -> list[float]:
    with servers.Daemon() as daemon:
        connections = [daemon.connect() for _ in range(count)]
        servers.pipeline(connections, [servers.beatLines([n], 30) for n in range(count)], b"ok\n")
        return measure(daemon, connections, OURS, pings)


def zookeeper(count: int, pings: int) -> list[float]:
    settings = ("maxClientCnxns=0", "maxSessionTimeout=600000", "forceSync=no")
    with servers.zookeeper(*settings) as server:
        connections = []
        for _ in range(count):
            connections.append(connection := server.connect())
            connection.sendall(SESSION)
            connection.recv(41, socket.MSG_WAITALL)
        return measure(server, connections, ZOOKEEPER, pings)


def run(quick: bool) -> Iterator[Table]:
    rows, pings, peer = [], 6000 if quick else 150_000, servers.installed(JAR)
    for count in (2000,) if quick else (2000, 15_000):
        progress(f"{count:,} connections")
        mine, theirs = ours(count, pings), zookeeper(count, pings) if peer else [None] * 2
        for load, us, them in zip(("bursts", "spread"), mine, theirs, strict=True):
            beside = [f"{them:.1f} us", f"{them / us:.1f}x"] if them else ["", ""]
            rows.append([f"{count:,}", load, f"{us:.1f} us", *beside])
    yield Table("ping", ["connections", "load", "heartbeat_tw", "ZooKeeper", "ratio"], rows)
