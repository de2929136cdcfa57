"""How long a ping and a verdict wait, and what memory is taken, while clients flood the daemon."""

import json
import selectors
import time
from collections.abc import Iterator
from contextlib import ExitStack

from benchmarks import servers
from benchmarks.harness import Table, command, progress
from tests.support import floods
from tests.support.floods import Crowd, changes, get, watchers

TTL = 0.5


def everyFlood(scale: int) -> dict[str, list[Crowd]]:
    return {
        "100 connections pipeline a file, and do not read": [Crowd(100, get("/static/status.js"))],
        "8 pipeline lists of 10,000": [Crowd(8, get("/v1/services/big?limit=10000"), reads=True)],
        "8 pipeline `/healthz`": [Crowd(8, get("/healthz"), reads=True)],
        "8 pipeline lines that are refused": [Crowd(8, b"x\n", "lines", reads=True)],
        f"4 pipeline changes, and {9 * scale:,} watch the verdicts": [
            watchers(9 * scale, "service=probe", reads=True),
            changes(4),
        ],
        f"4 pipeline changes to {scale:,} watchers that do not read": [watchers(scale), changes(4)],
        "60 scrapes at a time are abandoned": [
            Crowd(60, get("/metrics"), repeat=False, abandon=True)
        ],
    }


def flood(ports: dict[str, int], name: str, scale: int, seconds: float) -> None:
    floods.flood(ports, everyFlood(scale)[name], seconds, started=lambda: print(flush=True))


def probe(daemon: servers.Daemon, seconds: float) -> tuple[float, float, float]:
    """The longest ping, the latest verdict as a watcher sees it, and the most memory."""
    pinger, watch = daemon.connect(), daemon.watch("service=probe")
    deadlines: dict[str, float] = {}
    longest = latest = memory = nextBeat = 0.0
    unread, end = b"", time.monotonic() + seconds
    with selectors.DefaultSelector() as selector:
        selector.register(watch, selectors.EVENT_READ)
        while (now := time.monotonic()) < end or deadlines:
            if now > end + 20:
                raise TimeoutError("a verdict has not come")
            if nextBeat < now < end:
                deadlines[id := f"{now:.3f}"], nextBeat = now + TTL, now + TTL
                # From a connection of its own, on which nothing more is said.
                daemon.connect().sendall(f"beat probe {id} ttl={TTL}\n".encode())
                memory = max(memory, daemon.megabytes())
            asked = time.monotonic()
            pinger.send(b"ping\n")
            if pinger.recv(5) != b"pong\n":
                raise ConnectionError("a ping was not answered")
            longest = max(longest, time.monotonic() - asked)
            if selector.select(0.005):
                *lines, unread = (unread + watch.recv(65536)).split(b"\n")
                for event in (json.loads(line[6:]) for line in lines if line.startswith(b"data: ")):
                    if "state" not in event:
                        raise RuntimeError(event)
                    if event["state"] == "down":
                        latest = max(latest, time.monotonic() - deadlines.pop(event["id"]))
    return longest, latest, memory


def run(quick: bool) -> Iterator[Table]:
    scale, seconds = (100, 1) if quick else (1100, 4)
    population = "".join(f"{line}\n" for line in floods.population(10_000, 9 * scale)).encode()
    rows = []
    for name in everyFlood(scale):
        progress(name)
        with servers.Daemon() as daemon, ExitStack() as stack:
            servers.pipeline([daemon.connect()], [population], b"ok\n")
            servers.fetch(daemon.httpPort, "GET", "/metrics")
            floods.capMemory(daemon.process.pid)
            before, ports = daemon.megabytes(), {"http": daemon.httpPort, "lines": daemon.port}
            clients = servers.background(stack, command(flood, ports, name, scale, seconds + 25))
            clients.stdout.readline()
            ping, verdict, memory = probe(daemon, seconds)
            if clients.poll() is not None:
                raise RuntimeError("the flood ended early")
            rows.append(
                [name, f"{ping * 1e3:.0f} ms", f"{verdict:.2f} s", f"{memory - before:.0f} MB"]
            )
    yield Table("floods", ["flood", "longest ping", "latest verdict", "memory added"], rows)
