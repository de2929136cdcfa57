"""A million members over 100 connections with default durability, and a tenth of that."""

import time
from collections.abc import Iterator

from benchmarks import servers
from benchmarks.harness import Table, progress

CONNECTIONS = 100
TTL = 30


def scripts(count: int) -> list[bytes]:
    return [servers.beatLines(range(n, count, CONNECTIONS), TTL) for n in range(CONNECTIONS)]


def rate(connections: list, lines: list[bytes], ok: bytes) -> float:
    started = time.monotonic()
    return servers.pipeline(connections, lines, ok) / (time.monotonic() - started)


def ours(count: int, rest: float) -> dict[str, float]:
    lines = scripts(count)
    with servers.Daemon() as daemon:
        empty = daemon.megabytes()
        connections = [daemon.connect() for _ in range(CONNECTIONS)]
        figures = {"rate": rate(connections, lines, b"ok\n")}
        before = daemon.cpu()
        for _ in range(4):
            servers.ping(connections)
            time.sleep(rest / 4)
        figures["cpu"] = (daemon.cpu() - before) / rest
        figures["memory"] = daemon.megabytes()
        figures["each"] = (daemon.megabytes() - empty) * 1e6 / count

        daemon.kill()
        started = time.monotonic()
        daemon.start()
        figures["restart"] = time.monotonic() - started
        if (found := daemon.count("up")) != count:
            raise RuntimeError(f"{found} of {count} members came back")
        connections = [daemon.connect() for _ in range(CONNECTIONS)]
        figures["again"] = rate(connections, lines, b"ok\n")
        figures["after"] = daemon.megabytes()
        figures["lost"] = count - daemon.count("up")
        daemon.process.terminate()
        figures["exit"] = servers.until(lambda: daemon.process.poll() is not None)
        return figures


def redis(count: int) -> dict[str, float]:
    lines = [
        b"".join(
            b"SET %s/%s %s,%s EX %d\n" % (service, id, address, zone, TTL)
            for _, service, id, _, address, zone in map(bytes.split, script.splitlines())
        )
        for script in scripts(count)
    ]
    with servers.Server() as server:
        server.run("redis-server", "--port", server.port, "--bind", "127.0.0.1", "--save", "")
        connections = [server.connect() for _ in range(CONNECTIONS)]
        return {"rate": rate(connections, lines, b"+OK\r\n"), "memory": server.megabytes()}


def run(quick: bool) -> Iterator[Table]:
    columns = {}
    for count in (10_000, 100_000) if quick else (100_000, 1_000_000):
        progress(f"{count:,} members")
        columns[f"{count:,} members"] = mine = ours(count, 2 if quick else TTL * 4 / 3)
    if servers.installed("redis-server"):
        columns[f"Redis, {count:,} keys"] = peer = redis(count)
        mine["share"] = mine["rate"] / peer["rate"]
    rows = [
        [label, *(form.format(column[key]) if key in column else "" for column in columns.values())]
        for label, key, form in (
            ("registrations a second", "rate", "{:,.0f}"),
            ("... as a share of Redis's", "share", "{:.0%}"),
            ("memory", "memory", "{:.0f} MB"),
            ("... for each member", "each", "{:.0f} B"),
            ("share of a core to keep them alive", "cpu", "{:.2%}"),
            ("from `kill -9` to ready", "restart", "{:.1f} s"),
            ("members registering again, a second", "again", "{:,.0f}"),
            ("memory after that", "after", "{:.0f} MB"),
            ("members not up after that", "lost", "{:,}"),
            ("from SIGTERM to exit", "exit", "{:.1f} s"),
        )
    ]
    yield Table("scale", ["", *columns], rows)
