"""What each way of finding live peers costs in heartbeats, and how soon it drops a dead one."""

import time
from collections import Counter
from statistics import median

from benchmarks.harness import Table, isolated, progress

INTERVAL = 1  # seconds between heartbeats, whichever the way
MESH, SUBSET, BUSY, REGISTRY = WAYS = "full mesh", "`size=3`", "`size=3`, busy", "registry"


def inWorld(kind, scenario, *args):
    """In a process of its own. A pool or Directory that is left running ends with it."""
    from twisted.internet import reactor
    from twisted.internet.defer import Deferred
    from twisted.python.failure import Failure

    from benchmarks import clients_worlds

    async def main():
        with getattr(clients_worlds, kind)() as world:
            return await globals()[scenario](world, *args)

    def begin():
        Deferred.fromCoroutine(main()).addBoth(results.append).addBoth(lambda _: reactor.crash())

    results = []
    reactor.callWhenRunning(begin)
    reactor.run()
    if isinstance(results[0], Failure):
        results[0].raiseException()
    return results[0]


async def until(world, check, step=0.02):
    for _ in range(int(120 / step)):
        if check():
            return
        await world.sleep(step)
    raise TimeoutError(check)


def started(service):
    service.startService()
    return service


async def heartbeats(world, clients, servers, intervals):
    """Every way at once, on the same servers; then one of the servers is frozen."""
    from twisted.internet import reactor, task
    from twisted.internet.protocol import Factory

    from benchmarks.clients_worlds import SERVICE
    from heartbeat_tw import MissedPings, PingPongProtocol
    from heartbeat_tw._wire.stream import StreamReader
    from heartbeat_tw.client import Directory, PeerPool

    counts = Counter()

    class Link(PingPongProtocol):
        pingInterval, failureDetector = INTERVAL, MissedPings(2)

        def sendPing(self):
            counts[self.factory.way] += 1
            super().sendPing()

    def countKeepAlives(reader, data, feed=StreamReader.feed):
        frames = feed(reader, data)
        counts[REGISTRY] += sum(frame.data is None for frame in frames)
        return frames

    def work():
        for pool in pools[BUSY]:
            for link in pool.live().values():
                link.sendLine(b"work")

    names = await world.start(servers)
    clock, pools = world.timer or reactor, {}
    StreamReader.feed = countKeepAlives
    for way, size in (MESH, None), (SUBSET, 3), (BUSY, 3):
        factory = Factory.forProtocol(Link)
        factory.way = way
        pools[way] = [
            started(PeerPool(names, factory, size, timer=world.timer)) for _ in range(clients)
        ]
    views = [started(Directory(world.url, SERVICE, timer=world.timer)) for _ in range(clients)]
    working = task.LoopingCall(work)
    working.clock = clock
    working.start(INTERVAL / 3)
    await until(world, lambda: all(len(view.members()) == servers for view in views))
    await until(world, lambda: all(len(pool.live()) == servers for pool in pools[MESH]))
    await world.sleep(INTERVAL)

    counts.clear()
    counts[REGISTRY] -= world.daemonPings()
    await world.sleep(intervals * INTERVAL)
    counts[REGISTRY] += world.daemonPings()
    results = {way: {"beats": counts[way] / intervals} for way in WAYS}

    for way, each in pools.items():
        load = Counter(name for pool in each for name in pool.live())
        results[way]["skew"] = max(load.values()) * servers / sum(load.values())
    [(victim, _)] = load.most_common(1)
    users = {way: [pool for pool in each if victim in pool.live()] for way, each in pools.items()}
    users[REGISTRY] = views

    def uses(client):
        if isinstance(client, Directory):
            return client.get(victim).state != "down"
        return victim in client.live()

    def allKnow():
        for way, remaining in users.items():
            while remaining and not uses(remaining[-1]):
                remaining.pop()
            if not remaining:
                results[way].setdefault("dropped", clock.seconds() - frozenAt)
        return not any(users.values())

    frozenAt = clock.seconds()
    world.freeze(victim)
    await until(world, allKnow)
    return results


async def deaths(world, directories, samples):
    """Seconds past `ttl`, from a member's last beat being sent, until the last Directory knows."""
    from twisted.internet import reactor
    from twisted.internet.endpoints import clientFromString, connectProtocol
    from twisted.internet.protocol import Protocol

    from heartbeat_tw.client import Directory

    await world.start(0)
    sent, known, told = {}, {}, Counter()

    def changed(member):
        if member.state == "down":
            known[member.id] = time.monotonic()
            told[member.id] += 1

    for _ in range(directories):
        view = started(Directory(world.url, "web"))
        view.subscribe(changed)
        await view.whenReady()
    member = await connectProtocol(clientFromString(reactor, world.daemon), Protocol())
    for id in map(str, range(samples)):
        sent[id] = time.monotonic()
        member.transport.write(f"beat web {id} ttl=1\n".encode())
        await world.sleep(0.23)
    await until(world, lambda: sum(told.values()) == directories * samples)
    return [known[id] - sent[id] - 1 for id in sent]


async def calls(world, members):
    """Seconds for each call, with a real daemon."""
    from timeit import Timer

    from twisted.internet import reactor
    from twisted.internet.protocol import Factory

    from heartbeat_tw import PingPongProtocol
    from heartbeat_tw.client import Announcer, Directory, PeerPool

    await world.start(0)
    port = reactor.listenTCP(0, Factory.forProtocol(PingPongProtocol), interface="127.0.0.1")
    address, results = f"127.0.0.1:{port.getHost().port}", {}
    announcer, began = started(Announcer(world.daemon)), time.process_time()
    for number in range(members):
        announcer.add("web", f"m{number}", address)
    await announcer.whenRegistered()
    results["announcing, per member"] = (time.process_time() - began) / members

    began = time.process_time()
    web = started(Directory(world.url, "web"))
    await web.whenReady()
    results["the first list, per member"] = (time.process_time() - began) / members
    pool = started(PeerPool(web, Factory.forProtocol(PingPongProtocol), 3))
    await until(world, lambda: len(pool.live()) == 3)
    for name, call in [
        ("`pick()`", web.pick),
        ("`get(id)`", lambda: web.get("m7")),
        ("`members()`", web.members),
        ("`acquire()`", pool.acquire),
    ]:
        results[name] = min(Timer(call).repeat(5, 5000)) / 5000

    seen, began = [], time.process_time()
    web.subscribe(seen.append)
    for turn in range(10):
        for number in range(500):
            announcer.add("web", f"m{number}", address, meta={"turn": str(turn)})
        await until(world, lambda turn=turn: len(seen) == (turn + 1) * 500)
    results["a change, from Announcer to pool"] = (time.process_time() - began) / 5000
    return results


async def commands(world, members, repeats):
    """Seconds from the start of a process to its end, with a real daemon."""
    import subprocess
    import sys
    from pathlib import Path
    from tempfile import TemporaryDirectory

    from heartbeat_tw.client import Announcer

    await world.start(0)
    announcer = started(Announcer(world.daemon, ttl=600))
    for number in range(members):
        announcer.add("web", f"m{number}", "127.0.0.1:80")
    await announcer.whenRegistered()
    ctl, results = [Path(sys.executable).with_name("heartbeatctl"), "--url", world.url], {}
    with TemporaryDirectory() as directory:
        for name, command in [
            ("`curl`, for the list of services", ["curl", "-fs", f"{world.url}/v1/services"]),
            (
                "Python, importing a reactor",
                [sys.executable, "-c", "import twisted.internet.reactor"],
            ),
            ("`heartbeatctl --help`", [*ctl, "--help"]),
            ("`heartbeatctl ls`", [*ctl, "ls"]),
            ("`heartbeatctl run`, of `true`", [*ctl, "run", "cron", "j", "--ttl", "1h", "true"]),
            (f"`heartbeatctl ls web`, {members:,} members", [*ctl, "ls", "web"]),
            (f"`heartbeatctl backup`, {members:,} members", [*ctl, "backup", f"{directory}/s"]),
        ]:
            times = []
            for _ in range(repeats):
                began = time.monotonic()
                subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
                times.append(time.monotonic() - began)
            results[name] = median(times)
    return results


def run(quick):
    rows = []
    for kind, clients, servers, intervals in (
        [("Real", 10, 4, 2), ("InMemory", 100, 20, 2)]
        if quick
        else [("Real", 30, 10, 6), ("InMemory", 1000, 100, 2)]
    ):
        scale = f"{clients:,} x {servers}, {'real' if kind == 'Real' else 'in memory'}"
        progress(scale)
        results = isolated(inWorld, kind, "heartbeats", clients, servers, intervals)
        for way, result in results.items():
            beats = result["beats"]
            rows.append(
                [
                    *(scale, way, f"{beats:,.0f}", f"{beats / clients:.2f}"),
                    f"{results[MESH]['beats'] / beats:.1f}x" if beats else "",
                    f"{result['skew']:.2f}" if "skew" in result else "",
                    f"{result['dropped']:.2f} s",
                ]
            )
    header = ["clients x servers", "way", "heartbeats an interval", "for each client"]
    header += ["fewer than the mesh", "busiest server / mean", "freeze to unused"]
    yield Table("clients-heartbeats", header, rows)

    rows = []
    for directories in (30,) if quick else (30, 1000):
        progress(f"deaths, {directories} Directories")
        late = isolated(inWorld, "Real", "deaths", directories, 3 if quick else 20)
        rows.append([f"{directories:,}", *(f"{f(late) * 1000:.0f} ms" for f in (median, max))])
    yield Table("clients-deaths", ["Directories", "median past `ttl`", "worst past `ttl`"], rows)

    progress("heartbeatctl")
    results = isolated(inWorld, "Real", "commands", *((1000, 1) if quick else (100_000, 3)))
    rows = [[name, f"{seconds * 1000:,.0f} ms"] for name, seconds in results.items()]
    yield Table("clients-commands", ["command", "start to end"], rows)

    if not quick:
        progress("calls")
        small, large = (isolated(inWorld, "Real", "calls", size) for size in (1000, 100_000))
        rows = [
            [
                name,
                f"{each * 1e6:.2f} us",
                f"{large[name] * 1e6:.2f} us",
                f"{large[name] / each:.1f}",
            ]
            for name, each in small.items()
        ]
        yield Table("clients-calls", ["CPU for", "1,000 members", "100,000 members", "ratio"], rows)
