"""An unchanged twisted.web `Site`, on the stock reactor and under `--reactor=wheel`."""

import random
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from benchmarks import servers
from benchmarks.harness import ROOT, Table, command, progress

AT_ONCE = 50  # requests in flight
REQUEST = b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"
BODY = b"hello, world"


def site(reactorName: str, port: int, sessions: int) -> None:
    """Each request renews the timeout of one session, and replaces that of another."""
    from twisted.application.reactors import installReactor

    reactor: Any = installReactor(reactorName)
    from twisted.web.resource import Resource
    from twisted.web.server import Site

    rng = random.Random(1)
    timeouts = [reactor.callLater(rng.uniform(600, 900), print, n) for n in range(sessions)]

    class Page(Resource):
        isLeaf = True

        def render_GET(self, request: object) -> bytes:
            if timeouts:
                timeouts[rng.randrange(sessions)].reset(900)
                timeouts[n := rng.randrange(sessions)].cancel()
                timeouts[n] = reactor.callLater(900, print, n)
            return BODY

    reactor.listenTCP(port, Site(Page(), timeout=60), backlog=4096, interface="127.0.0.1")
    reactor.run()


def askEach(connections: list[socket.socket]) -> float:
    """One request on every connection. The longest that a batch of them waited, in seconds."""
    longest = 0.0
    for start in range(0, len(connections), AT_ONCE):
        batch, sent = connections[start : start + AT_ONCE], time.monotonic()
        for connection in batch:
            connection.sendall(REQUEST)
        for connection in batch:
            response = b""
            while not response.endswith(BODY):
                if not (data := connection.recv(4096)):
                    raise ConnectionError("the server closed a connection")
                response += data
        longest = max(longest, time.monotonic() - sent)
    return longest


def compare(count: int, sessions: int, rounds: int) -> Iterator[list[str]]:
    """The two servers take turns, so that both meet the same machine."""
    with ExitStack() as stack:
        running = []
        for name in ("default", "wheel"):
            server = stack.enter_context(servers.Server())
            server.run(*command(site, name, server.port, sessions), cwd=ROOT)
            askEach([server.connect()])
            started = server.cpu()
            connections = [server.connect() for _ in range(count)]
            askEach(connections)
            running.append((server, connections, started, server.cpu(), []))
        for _ in range(rounds):
            for _, connections, _, _, waits in running:
                waits.append(askEach(connections))
        for label, (server, _, started, warm, waits) in zip(
            ("stock", "wheel"), running, strict=True
        ):
            yield [
                f"{count:,}",
                f"{sessions:,}",
                label,
                f"{(server.cpu() - warm) * 1e6 / (count * rounds):.0f} us",
                f"{max(waits) * 1000:.0f} ms",
                f"{server.megabytes():.0f} MB",
                f"{started:.1f} s",
            ]


def run(quick: bool) -> Iterator[Table]:
    count, many, rounds = (500, 50_000, 4) if quick else (5000, 1_000_000, 8)
    rows = []
    for sessions in (0, many):
        progress(f"{count:,} connections and {sessions:,} other timeouts")
        rows += compare(count, sessions, rounds)
    header = ["connections", "other timeouts", "reactor", "CPU for a request", "longest wait"]
    yield Table("reactor-site", [*header, "memory", "CPU to start"], rows)
