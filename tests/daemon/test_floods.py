"""Real floods, under a cap on memory. benchmarks/bench_floods.py times them."""

import threading

from twisted.internet.threads import deferToThread
from twisted.trial.unittest import TestCase

from tests.support import floods
from tests.support.daemon import Daemon
from tests.support.floods import Crowd, get
from tests.support.real import eventually


class FloodTests(TestCase):
    async def test_allAtOnce(self):
        daemon = await Daemon(self).start()
        lines, pid = await daemon.lines(), daemon.child.process.pid
        await lines.askAll(floods.population(3000, 1000))
        await daemon.ok("GET", "/metrics")
        watch = await daemon.watch("service=web")
        floods.capMemory(pid)
        before = floods.residentBytes(pid)

        crowds = [
            Crowd(100, get("/static/status.js")),
            Crowd(10, get("/v1/services/big?limit=10000")),
            Crowd(8, get("/healthz"), reads=True),
            Crowd(10, b"x\n", "lines"),
            Crowd(10, get("/metrics"), repeat=False, abandon=True),
            floods.watchers(100),
            floods.changes(4),
        ]
        started, stop = threading.Event(), threading.Event()
        ports = {"http": daemon.httpPort, "lines": daemon.linePort}
        flooding = deferToThread(floods.flood, ports, crowds, 60, stop.is_set, started.set)
        self.addCleanup(lambda: stop.set() or flooding)
        await eventually(started.is_set)

        await daemon.beat("dead", ttl=2)
        await eventually(lambda: watch.history("dead") == ["up", "down"], 30)
        self.assertEqual(await lines.ask("ping"), "pong")
        self.assertFalse(flooding.called)
        self.assertLess(floods.residentBytes(pid) - before, 100_000_000)
        self.assertNotIn("Traceback", daemon.child.output)
