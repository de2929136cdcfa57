"""Daemons and ZooKeeper servers that are killed, frozen and cut off."""

import json
import shutil
import socket
import time

from twisted.internet import reactor

from tests.cluster.support import SESSION, Cable, ClusterCase, allShow
from tests.support.daemon import Receiver
from tests.support.real import eventually, sleep


async def outOfDate(daemon, expected=True):
    async def check():
        return (await daemon.ok("GET", "/v1/services/web"))["outOfDate"] is expected

    await eventually(check, 40, f"outOfDate is {expected}")


class DaemonFailureTests(ClusterCase):
    async def test_aKilledDaemon(self):
        hook = Receiver(self)
        hook.status = 500
        a, b, c = await self.daemons(3, "--webhook", hook.url, "--retention=3")
        watch, lines = await c.watch(), await a.lines()
        await a.beat("early", ttl=0.2)
        await eventually(lambda: hook.attempts)
        await lines.askAll(["beat web mover ttl=3", "beat web victim ttl=3"])
        await a.beat("cron", ttl="24h")
        a.kill()
        killed, hook.status = time.monotonic(), 200

        lines = await b.lines()
        await lines.ask("beat web mover ttl=3")
        self.pinging(lines)
        await c.shows(victim="down")
        self.assertGreater(time.monotonic() - killed, 3)
        await eventually(lambda: len(hook.events()) >= 2)
        self.assertEqual([event["id"] for event in hook.events()], ["early", "victim"])

        await a.start()
        await allShow([a, b, c], mover="up", cron="up", victim=None, early=None)
        await eventually(lambda: "forgotten" in watch.history("victim"))
        self.assertEqual(watch.history("victim"), ["up", "down", "forgotten"])
        self.assertEqual((watch.history("mover"), watch.history("cron")), (["up"], ["up"]))
        self.assertGreater((await a.members())["cron"]["silentFor"], 3)

        await b.beat("cron")
        zk, root = self.kazoo(), "/apps/heartbeat"
        running = {name.split("-")[0] for name in zk.get_children(f"{root}/daemons")}
        data = b"\n".join(zk.get(f"{root}/shards/{n:03}")[0] or b"" for n in range(512))
        speakers = [voice[0] for line in data.split() for voice in json.loads(line)[2]]
        self.assertEqual((len(running), len(speakers)), (3, 2))
        self.assertLessEqual(set(speakers), running)

    async def test_aFrozenDaemonRevivesNobody(self):
        a, b = daemons = await self.daemons(2, "--ttl=2")
        watch, lines, survivor = await b.watch(), await a.lines(), await a.lines()
        await lines.askAll(["beat web died", "beat web leaver"])
        await survivor.ask("beat web survivor")
        await a.beat("http")
        a.child.freeze()
        # These wait in the frozen daemon's sockets, and are old by the time that it reads them.
        lines.transport.write(b"ping\nbeat web leaver\nbeat web elsewhere\n")
        with socket.create_connection(("127.0.0.1", a.httpPort)) as late:
            late.sendall(b"PUT /v1/services/web/http HTTP/1.0\r\n\r\n")
        await b.beat("elsewhere")
        await b.ok("DELETE", "/v1/services/web/leaver")
        expected = {"died": "down", "http": "down", "elsewhere": "down", "leaver": None}
        await b.shows(**expected, survivor="down")

        a.child.thaw()
        await allShow(daemons, **expected)
        await survivor.closed.addTimeout(20, reactor)  # its cue to register again
        await sleep(2)
        await a.beat("marker", ttl=60)
        await eventually(lambda: watch.history("marker"))
        buried = {id: ["up", "down"] for id in ("died", "http", "elsewhere", "survivor")}
        self.assertEqual(
            {change["id"]: watch.history(change["id"]) for change in watch.changes},
            {**buried, "leaver": ["up", "left"], "marker": ["up"]},
        )
        self.assertEqual(await (await a.lines()).ask("beat web survivor ttl=60"), "ok")
        await allShow(daemons, survivor="up")

    async def test_aCleanStopBuriesNobodyEarly(self):
        a, b = await self.daemons(2)
        await (await a.lines()).ask("beat web m ttl=3")
        watch = await b.watch()
        a.child.process.terminate()
        stopped = time.monotonic()
        await a.child.exits(5)
        await b.shows(m="down")
        self.assertGreater(time.monotonic() - stopped, 3)
        self.assertNotIn("stale", watch.history("m"))
        self.assertNotIn("Traceback", a.child.output)


class ZooKeeperFailureTests(ClusterCase):
    async def test_theWholeEnsembleIsAway(self):
        a, b = daemons = await self.daemons(2, "--ttl=2")
        watch, lines = await b.watch(), await a.lines()
        await lines.ask("beat web steady")
        self.pinging(lines)
        await a.beat("leaver", ttl=60)
        await a.beat("mover")
        await a.beat("dies")
        await b.shows(dies="up", mover="up")
        self.servers[0].child.kill()

        self.keepDoing(lambda: b.beat("mover"))
        await a.beat("newcomer", ttl=60)
        await b.ok("DELETE", "/v1/services/web/leaver")
        await outOfDate(a)
        await eventually(lambda: watch.named == [("status", {"outOfDate": True})])
        self.assertEqual(
            await b.states(), dict.fromkeys(["dies", "leaver", "mover", "steady"], "up")
        )

        self.servers[0].spawn()
        await allShow(daemons, steady="up", mover="up", newcomer="up", leaver=None, dies="down")
        await outOfDate(b, False)
        await eventually(lambda: watch.named[-1] == ("status", {"outOfDate": False}))
        self.assertEqual((watch.history("steady"), watch.history("mover")), (["up"], ["up"]))

    async def test_aFrozenEnsembleHoldsUpNoClientAndBuriesNoMover(self):
        a, b = daemons = await self.daemons(2, "--ttl=2", session=10)
        watch, old = await a.watch(), await a.lines()
        await old.ask("beat web mover")
        self.servers[0].child.freeze()
        await old.close()  # A stale voice is on its way before anyone knows of the freeze.
        new = await b.lines()
        self.assertEqual(await new.ask("beat web mover"), "ok")
        self.assertFalse((await b.ok("GET", "/readyz"))["outOfDate"])  # long before kazoo gives up
        self.pinging(new)
        await sleep(3)
        b.child.freeze()  # so that the daemon which lost the member is the first to write
        self.servers[0].child.thaw()
        await sleep(0.5)
        b.child.thaw()
        await a.beat("marker", ttl=60)
        await allShow(daemons, mover="up", marker="up")
        self.assertNotIn("down", watch.history("mover"))

    async def test_aSessionExpiresButTheDaemonRunsOn(self):
        (b,) = await self.daemons(1)
        cable = Cable(self, self.servers[0].port)
        a = await self.daemon(hosts=f"127.0.0.1:{cable.port}").start()
        watch, lines = await b.watch(), await a.lines()
        await lines.ask("beat web steady ttl=2")
        self.pinging(lines)
        await a.beat("leaver", ttl=60)
        await cable.cut()

        zk = self.kazoo()
        await eventually(lambda: len(zk.get_children("/apps/heartbeat/daemons")) == 1)
        await b.ok("DELETE", "/v1/services/web/leaver")
        await a.beat("newcomer", ttl=60)
        await outOfDate(a)
        await sleep(SESSION)
        cable.mend()
        await allShow([a, b], steady="up", newcomer="up", leaver=None)
        await outOfDate(a, False)
        self.assertEqual(watch.history("steady"), ["up"])

    async def test_readinessWaitsForZooKeeperAndAResetEnsembleIsRefilled(self):
        server = self.servers[0]
        server.child.kill()
        daemon = self.daemon()
        await daemon.spawn().says("started with")
        self.assertEqual((await daemon.request("GET", "/v1/services/web"))[0], 503)
        server.spawn()
        await daemon.ready()
        await daemon.beat("m")

        server.child.kill()
        shutil.rmtree(server.directory / "version-2")
        server.spawn()
        await eventually(lambda: daemon.child.output.count("in step with") == 2, 40)
        await daemon.beat("m")
        await daemon.shows(m="up")


class EnsembleTests(ClusterCase):
    size = 3

    async def test_theLeaderIsKilled(self):
        a, b = daemons = await self.daemons(2, session=10)
        watch, lines = await b.watch(), await a.lines()
        await lines.ask("beat web steady ttl=3")
        self.pinging(lines)
        (leader,) = (server for server in self.servers if server.facts()["Mode"] == "leader")
        leader.child.kill()
        ids = [f"m{n}" for n in range(20)]
        for n, id in enumerate(ids):
            await daemons[n % 2].beat(id)
            await sleep(0.2)
        await allShow(daemons, **dict.fromkeys(ids, "up"))
        self.assertEqual({change["state"] for change in watch.changes}, {"up"})
        self.assertNotIn("reset", [name for name, _ in watch.named])
