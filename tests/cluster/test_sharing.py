"""Several daemons when nothing fails."""

import itertools

from kazoo.exceptions import NoAuthError
from twisted.trial.unittest import TestCase

from examples.local_cluster import JAR
from tests.cluster.support import ClusterCase, allShow
from tests.support.daemon import Daemon, Receiver
from tests.support.real import ROOT, Child, eventually, listening, need, scratch, sleep


class SharingTests(ClusterCase):
    async def test_oneRegistry(self):
        hook = Receiver(self)
        a, b, c = daemons = await self.daemons(3, "--webhook", hook.url)
        watch, lines = await c.watch(), await b.lines()
        await lines.ask("beat web line ttl=2 address=h:1 zone=é")
        stopPinging = self.pinging(lines)
        await allShow(daemons, line="up")
        self.assertEqual((await a.members())["line"]["meta"], {"zone": "é"})
        self.assertIn('members{service="web",state="up"} 1.0', await c.ok("GET", "/metrics"))
        self.assertEqual((await c.ok("GET", "/v1/overview"))["members"][0]["id"], "line")

        await a.beat("spread", ttl=3, zone="a")
        await allShow(daemons, spread="up")
        balancer = itertools.cycle(daemons)
        stopBeating = self.keepDoing(lambda: next(balancer).beat("spread"), every=0.1)
        await sleep(1.5)
        before = self.servers[0].facts()["Zxid"]
        await sleep(3.5)
        self.assertEqual(self.servers[0].facts()["Zxid"], before)
        self.assertEqual((await c.members())["spread"]["meta"], {"zone": "a"})
        await stopBeating()
        await b.ok("DELETE", "/v1/services/web/spread")
        await allShow(daemons, spread=None)

        await stopPinging()
        await allShow(daemons, line="down")
        await lines.ask("ping")
        self.pinging(lines)
        await eventually(lambda: len(hook.events()) == 2)
        await sleep(1.5)
        self.assertEqual(
            [(e["id"], e["state"]) for e in hook.events()], [("line", "down"), ("line", "up")]
        )
        self.assertEqual(watch.history("line"), ["up", "down", "up"])
        self.assertEqual(watch.history("spread"), ["up", "left"])
        self.assertEqual(self.kazoo().get_children("/apps/heartbeat/alerts"), [])

        elsewhere = await a.watch(f"revision={watch.lastId}")
        self.assertEqual([name for name, _ in elsewhere.named], ["reset"])

    async def test_beatsSoSparseThatNoOneDaemonHearsEnough(self):
        daemons = await self.daemons(3, "--ttl=2")
        watch = await daemons[0].watch()
        for daemon in daemons * 2:
            await daemon.beat("m")
            await sleep(0.9)
        self.assertEqual(watch.history("m"), ["up"])

    async def test_aLeaveAndAnImmediateReturnElsewhere(self):
        a, b = daemons = await self.daemons(2)
        for _ in range(5):
            await a.beat("m")
            await b.ok("DELETE", "/v1/services/web/m")
            await a.beat("m")
            await sleep(0.1)
            await allShow(daemons, m="up")

    async def test_aReplacementOutlivesTheByeOfWhatItReplaced(self):
        a, b = daemons = await self.daemons(2)
        old, new = await a.lines(), await b.lines()
        await old.ask("beat web m address=old:1")
        await new.ask("beat web m address=new:1")

        async def seen(address, conflict):
            members = [(await daemon.members()).get("m", {}) for daemon in daemons]
            return all(
                (m.get("address"), m.get("conflict")) == (address, conflict) for m in members
            )

        await eventually(lambda: seen("new:1", True))
        await old.ask("bye web m")
        await eventually(lambda: seen("new:1", False))

    async def test_aHundredThousandMembersMakeSmallZnodes(self):
        a, b = await self.daemons(2, "--ttl=1h", session=10)
        lines = await a.lines()
        replies = await lines.askAll([f"beat web m{n} address=h{n}:80" for n in range(100_000)])
        self.assertEqual(set(replies), {"ok"})

        async def whole():
            return (await b.ok("GET", "/v1/services"))["services"][0]["up"] == 100_000

        await eventually(whole)
        zk, shards = self.kazoo(), "/apps/heartbeat/shards"
        sizes = [zk.exists(f"{shards}/{name}").dataLength for name in zk.get_children(shards)]
        self.assertEqual(len(sizes), 512)
        self.assertLess(max(sizes), 50_000)


class TreeTests(ClusterCase):
    async def test_credentialsAndAcls(self):
        secrets = scratch(self) / "auth"
        secrets.write_bytes(b"auth digest heartbeat:s3cret\r\nacl digest ops:x r\r\n")
        (daemon,) = await self.daemons(1, f"--zookeeper-auth={secrets}")
        await daemon.beat("m")
        shard = "/apps/heartbeat/shards/000"
        self.assertRaises(NoAuthError, self.kazoo().get, shard)
        acls, _ = self.kazoo(auth_data=[("digest", "heartbeat:s3cret")]).get_acls(shard)
        self.assertEqual(sorted(acl.perms for acl in acls), [1, 31])

        stranger = self.daemon()
        await stranger.spawn().says("NoAuthError")
        code, body = await stranger.request("GET", "/v1/services/web")
        self.assertEqual(code, 503)
        self.assertIn("NoAuthError", body["error"])
        self.assertNotIn("s3cret", daemon.child.output)

    async def test_aNewerFormatIsNeitherServedNorWritten(self):
        zk = self.kazoo()
        zk.create("/apps/heartbeat/shards", b'{"format": 2}', makepath=True)
        daemon = self.daemon()
        await daemon.spawn().says("is in format 2")
        for method, path in ("GET", "/readyz"), ("PUT", "/v1/services/web/m"):
            self.assertEqual((await daemon.request(method, path))[0], 503)
        self.assertEqual(zk.get_children("/apps/heartbeat"), ["shards"])


class ExampleTests(TestCase):
    async def test_localCluster(self):
        need(JAR)
        first = next(n for n in range(21000, 22000, 10) if not any(map(listening, range(n, n + 7))))
        example = Child.python(self, ROOT / "examples" / "local_cluster.py", first)

        async def stop():
            example.process.terminate()
            await example.exits()

        self.addCleanup(stop)
        await eventually(lambda: example.output.count("in step with ZooKeeper") == 3, 60)
        one, other = Daemon(self), Daemon(self)
        one.url, other.url = (f"http://127.0.0.1:{first + n}" for n in (1, 5))
        await one.beat("m")
        await other.shows(m="up")
        await stop()
        self.assertFalse(any(map(listening, range(first, first + 7))))
