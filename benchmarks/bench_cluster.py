"""Three daemons on ZooKeeper with 100,000 members: spreading, rest, and a daemon's death."""

import re
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack

from benchmarks import servers
from benchmarks.harness import Table, command, progress
from examples.local_cluster import JAR
from tests.support.zookeeper import facts

ANNOUNCERS = 30


def announce(ports: list[int], count: int, ttl: float) -> None:
    """A third of the Announcers start on each daemon."""
    from twisted.internet import reactor

    from heartbeat_tw.client import Announcer

    for first in range(ANNOUNCERS):
        daemons = [f"tcp:127.0.0.1:{ports[(first + n) % len(ports)]}" for n in range(len(ports))]
        announcer = Announcer(daemons, ttl=ttl)
        for n in range(first, count, ANNOUNCERS):
            announcer.add(f"service-{n % 100}", f"node-{n}", f"host-{n}.example:8080")
        announcer.startService()
    reactor.run()


def spread(daemons: list[servers.Daemon], changes: int) -> list[float]:
    """Milliseconds from sending each change to one daemon until all three have told of it."""
    watches = [daemon.watch("service=probe") for daemon in daemons]
    lines, times = [daemon.connect() for daemon in daemons], []
    for watch in watches:
        watch.settimeout(30)
        watch.recv(4096)
    for n in range(changes):
        started = time.monotonic()
        lines[n % len(lines)].sendall(b"beat probe p%d ttl=1h\n" % n)
        for watch in watches:
            while b'"id":"p%d"' % n not in watch.recv(4096):
                pass
        times.append((time.monotonic() - started) * 1000)
        lines[n % len(lines)].recv(3, socket.MSG_WAITALL)
        time.sleep(0.02)
    return sorted(times)


def transitions(daemon: servers.Daemon, state: str) -> int:
    metrics = servers.fetch(daemon.httpPort, "GET", "/metrics").decode()
    return int(float(re.search(rf'transitions_total{{state="{state}"}} (\S+)', metrics)[1]))


def run(quick: bool) -> Iterator[Table]:
    if not servers.installed(JAR):
        return
    count, ttl, session, changes = (5000, 3, 4, 50) if quick else (100_000, 30, 10, 1000)
    with ExitStack() as stack:
        zookeeper = stack.enter_context(servers.zookeeper())
        flags = f"--zookeeper=127.0.0.1:{zookeeper.port}/hb", f"--zookeeper-timeout={session}"
        daemons = [stack.enter_context(servers.Daemon(*flags)) for _ in range(3)]

        progress("registering")
        servers.background(stack, command(announce, [d.port for d in daemons], count, ttl))
        filled = servers.until(lambda: all(d.count("up") == count for d in daemons), every=0.2)

        progress("at rest")
        time.sleep(ttl / 3)
        before, cpu = int(facts(zookeeper.port)["Zxid"], 16), daemons[0].cpu()
        time.sleep(ttl)
        writes, cpu = int(facts(zookeeper.port)["Zxid"], 16) - before, daemons[0].cpu() - cpu

        progress("spreading")
        times = spread(daemons, changes)

        progress("killing a daemon")
        daemons.pop(0).kill()
        time.sleep(session + ttl + 5)
        if any(daemon.count("up") != count + changes for daemon in daemons):
            raise RuntimeError("members are missing")
        rows = [
            ["until all three list them", f"{filled:.1f} s"],
            ["ZooKeeper writes a second, at rest", f"{writes / ttl:g}"],
            ["share of a core for each daemon, at rest", f"{cpu / ttl:.1%}"],
            ["a change reaches all three: median", f"{times[len(times) // 2]:.0f} ms"],
            ["... p99", f"{times[len(times) * 99 // 100]:.0f} ms"],
            ["false deaths when a daemon is killed", max(transitions(d, "down") for d in daemons)],
            ["memory of a daemon after that", f"{daemons[0].megabytes():.0f} MB"],
        ]
    yield Table("cluster", [f"{count:,} members", "three daemons"], rows)
