"""A million members with default durability: in, listed, backed up, restarted and restored."""

import multiprocessing
import re
import shutil
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from benchmarks import servers
from benchmarks.harness import Table, progress

CONNECTIONS = 100
BATCH = 1000
SHORT_TTL, LONG_TTL = 60, 3600

Figures = dict[str, float]


def scripts(count: int, ttl: float, services: int = 100) -> list[bytes]:
    return [
        servers.beatLines(range(n, count, CONNECTIONS), ttl, services) for n in range(CONNECTIONS)
    ]


def asRedis(script: bytes) -> bytes:
    return b"".join(
        b"SET %s/%s %s,%s EX %d\n" % (service, id, address, zone, SHORT_TTL)
        for _, service, id, _, address, zone in map(bytes.split, script.splitlines())
    )


def rate(connections: Sequence[socket.socket], rounds: list[list[bytes]], ok: bytes) -> float:
    """Each round is answered in full before the next is sent."""
    started = time.monotonic()
    count = sum(servers.pipeline(connections, lines, ok) for lines in rounds)
    return count / (time.monotonic() - started)


def pinging(port: int, worst: Any) -> None:
    with socket.create_connection(("127.0.0.1", port)) as connection:
        while True:
            started = time.monotonic()
            connection.sendall(b"ping\n")
            connection.recv(5)
            worst.value = max(worst.value, time.monotonic() - started)
            time.sleep(0.005)


@contextmanager
def timed(daemon: servers.Daemon, figures: Figures, name: str) -> Iterator[None]:
    """Its duration, and the longest that a ping from another process waited meanwhile."""
    worst = multiprocessing.RawValue("d", 0)
    pinger = multiprocessing.Process(target=pinging, args=(daemon.port, worst))
    pinger.start()
    try:
        servers.until(lambda: worst.value)
        started = time.monotonic()
        yield
        figures[name] = time.monotonic() - started
        figures[f"{name} ping"] = worst.value * 1000
    finally:
        pinger.kill()
        pinger.join()


def expect(daemon: servers.Daemon, count: int) -> None:
    if (found := daemon.count("up")) != count:
        raise RuntimeError(f"{found} of {count} members are up")


def listAll(daemon: servers.Daemon) -> int:
    count = 0
    for service in daemon.get("/v1/services")["services"]:
        path = f"/v1/services/{service['name']}?limit=10000"
        while path:
            page = servers.fetch(daemon.httpPort, "GET", path)
            count += page.count(b'"silentFor"')
            following = re.search(rb'"next":"(.*?)"', page[-1000:])
            path = following and following[1].decode()
    return count


def transfer(daemon: servers.Daemon, method: str, file: Path) -> None:
    with closing(HTTPConnection("127.0.0.1", daemon.httpPort, 120, blocksize=65536)) as http:
        if method == "GET":
            http.request(method, "/v1/snapshot")
            with file.open("wb") as out:
                shutil.copyfileobj(http.getresponse(), out)
        else:
            with file.open("rb") as body:
                http.request(method, "/v1/snapshot", body, {"Content-Length": file.stat().st_size})
            http.getresponse().read()


def ours(count: int, ttl: float, services: int, everything: bool) -> Figures:
    lines, figures = scripts(count, ttl, services), Figures()
    with servers.Daemon() as daemon:
        empty = daemon.megabytes()
        connections = [daemon.connect() for _ in range(CONNECTIONS)]
        figures["rate"] = rate(connections, [lines], b"ok\n")
        before = daemon.cpu()
        for _ in range(1000):
            servers.ping(connections[:1])
        figures["ping"] = (daemon.cpu() - before) * 1000
        figures["memory"] = daemon.megabytes()
        figures["each"] = (daemon.megabytes() - empty) * 1e6 / count
        snapshot = daemon.directory / "snapshot"
        if everything:
            servers.ping(connections)
            with timed(daemon, figures, "list"):
                if (listed := listAll(daemon)) != count:
                    raise RuntimeError(f"{listed} of {count} members were listed")
            with timed(daemon, figures, "backup"):
                transfer(daemon, "GET", snapshot)

        daemon.kill()
        started = time.monotonic()
        daemon.start()
        figures["restart"] = time.monotonic() - started
        expect(daemon, count)
        connections = [daemon.connect() for _ in range(CONNECTIONS)]
        figures["again"] = rate(connections, [lines], b"ok\n")
        figures["after"] = daemon.megabytes()
        expect(daemon, count)
        daemon.process.terminate()
        figures["exit"] = servers.until(lambda: daemon.process.poll() is not None)

        if everything:
            with servers.Daemon() as target:
                with timed(target, figures, "restore"):
                    transfer(target, "PUT", snapshot)
                expect(target, count)
    return figures


def redis(*flags: str) -> servers.Server:
    server = servers.Server()
    return server.run(
        "redis-server", "--port", server.port, "--bind", "127.0.0.1", "--save", "", *flags
    )


def oneConnection(count: int) -> Table:
    starts = range(0, count, BATCH)
    rounds = [[servers.beatLines(range(n, n + BATCH), SHORT_TTL)] for n in starts]
    with servers.Daemon() as daemon:
        rates = {"this daemon": rate([daemon.connect()], rounds, b"ok\n")}
    with servers.Daemon("--state", ":memory:") as daemon:
        rates["... with `--state :memory:`"] = rate([daemon.connect()], rounds, b"ok\n")
    if servers.installed("redis-server"):
        with redis("--appendonly", "yes", "--appendfsync", "always") as server:
            sets = [[asRedis(script)] for (script,) in rounds]
            rates["Redis, `appendfsync always`"] = rate([server.connect()], sets, b"+OK\r\n")
    rows = [[name, f"{value:,.0f}"] for name, value in rates.items()]
    return Table("registrations", ["server", "registrations a second"], rows)


def run(quick: bool) -> Iterator[Table]:
    count = 50_000 if quick else 1_000_000
    progress("one connection")
    yield oneConnection(count // 10)
    columns = {}
    for size, ttl, everything in (count, SHORT_TTL, True), (count // 5, LONG_TTL, False):
        progress(name := f"{size:,} members, `ttl={ttl}`")
        columns[name] = ours(size, ttl, 100, everything)
    if servers.installed("redis-server"):
        with redis() as server:
            connections = [server.connect() for _ in range(CONNECTIONS)]
            sets = list(map(asRedis, scripts(count, SHORT_TTL)))
            peer = {"rate": rate(connections, [sets], b"+OK\r\n"), "memory": server.megabytes()}
        columns[f"Redis in memory, {count:,} keys"] = peer
    rows = [
        [label, *(form.format(column[key]) if key in column else "" for column in columns.values())]
        for label, key, form in (
            ("registrations a second", "rate", "{:,.0f}"),
            ("memory", "memory", "{:.0f} MB"),
            ("... for each member", "each", "{:.0f} B"),
            ("CPU for a ping that speaks for a hundredth of them", "ping", "{:.0f} us"),
            ("listing them all", "list", "{:.1f} s"),
            ("... the slowest ping meanwhile", "list ping", "{:.0f} ms"),
            ("a snapshot out", "backup", "{:.1f} s"),
            ("... the slowest ping meanwhile", "backup ping", "{:.0f} ms"),
            ("a snapshot in", "restore", "{:.1f} s"),
            ("... the slowest ping meanwhile", "restore ping", "{:.0f} ms"),
            ("from `kill -9` to ready", "restart", "{:.1f} s"),
            ("members registering again, a second", "again", "{:,.0f}"),
            ("memory after that", "after", "{:.0f} MB"),
            ("from SIGTERM to exit", "exit", "{:.1f} s"),
        )
    ]
    yield Table("scale", ["", *columns], rows)
