"""Starting, stopping and surviving, as a real process."""

import os
import resource
import signal
import socket
import ssl
import sys
import threading
import time
import urllib.request

from twisted.internet.threads import deferToThread
from twisted.trial.unittest import SkipTest, TestCase

from tests.support.daemon import TWISTD, Daemon
from tests.support.real import Child, eventually, need, sleep
from tests.support.tls import certificate


class StartTests(TestCase):
    async def refuses(self, daemon, cause):
        child = daemon.spawn()
        self.assertEqual(await child.exits(), 1)
        self.assertIn(cause, child.output)
        self.assertNotIn("Traceback", child.output)
        return child.output

    async def test_badFlags(self):
        await self.refuses(Daemon(self, "--ttl", "soon"), "--ttl must be a duration")
        await self.refuses(Daemon(self, "--token-file", "absent"), "No such file")
        await self.refuses(Daemon(self, "--token-file", os.devnull), "a token must be")
        await self.refuses(Daemon(self, "--http", "8741"), "Unknown endpoint type")
        await self.refuses(Daemon(self, "--state", "absent/state.db"), "cannot be opened")
        await self.refuses(Daemon(self, "--zookeeper", "127.0.0.1:1"), "expected HOSTS/PATH")
        output = await self.refuses(Daemon(self, "--webhook", "ftp://s3cret"), "--webhook number 1")
        self.assertNotIn("s3cret", output)

    async def test_zookeeperSaysWhatToInstall(self):
        hidden = "import sys; sys.modules['kazoo'] = None; " + TWISTD[1]
        child = Child.python(self, "-c", hidden, "-n", "heartbeat", "--zookeeper", "127.0.0.1/hb")
        self.assertEqual(await child.exits(), 1)
        self.assertIn("pip install kazoo", child.output)

    async def test_beyondLoopbackNeedsATokenOrAnExplicitChoice(self):
        isolated = (need("unshare"), "--map-root-user", "--net")
        if await Child(self, *isolated, "true").exits():
            raise SkipTest("unshare cannot make a network namespace here")

        def everywhere(flag, *flags, token=None):
            daemon = Daemon(
                self, "--listen=unix:l", "--http=unix:h", flag, "tcp:0", *flags, token=token
            )
            # In a network namespace of its own, where everywhere is nowhere.
            daemon.runner = (*isolated, *daemon.runner)
            return daemon

        for flag in ("--listen", "--http"):
            await self.refuses(everywhere(flag), f"{flag} is not on loopback")
        await everywhere("--http", "--allow-anonymous").spawn().says("started with")
        await everywhere("--http", token="t").spawn().says("started with")
        daemon = await Daemon(self, "--allow-anonymous").start()
        await daemon.ok("GET", "/v1/services", headers={"Host": "registry.example"})

    async def test_whatIsInUseIsLeftAlone(self):
        first = await Daemon(self).start()
        await first.beat("a")
        state = str(first.directory / "heartbeat.db")
        await self.refuses(Daemon(self, "--state", state), "in use by another process")
        port = f"tcp:{first.httpPort}:interface=127.0.0.1"
        await self.refuses(Daemon(self, "--http", port), "Address already in use")
        await first.beat("b")

    async def test_daemonized(self):
        daemon = Daemon(self)
        foreground, daemon.runner = daemon.runner, (sys.executable, *TWISTD)
        self.assertEqual(await daemon.spawn().exits(), 0)
        pidFile = daemon.directory / "twistd.pid"
        pid = int(pidFile.read_text())
        self.addCleanup(lambda: pidFile.exists() and os.kill(pid, signal.SIGKILL))
        await daemon.beat("a")
        await daemon.beat("b", ttl=0.2)
        await daemon.shows(b="down")

        second = Daemon(self, "--state", str(daemon.directory / "heartbeat.db"))
        second.runner, daemon.runner = daemon.runner, foreground
        self.assertEqual(await second.spawn().exits(), 1)
        self.assertIn("in use by another process", second.child.output)

        os.kill(pid, signal.SIGTERM)
        await eventually(lambda: not pidFile.exists())
        await daemon.start()
        self.assertEqual(await daemon.states(), {"a": "up", "b": "down"})

    async def test_memoryKeepsNothing(self):
        daemon = await Daemon(self, "--state", ":memory:", "--ttl", "5m").start()
        self.assertEqual((await daemon.beat("a"))["ttl"], 300)
        self.assertEqual(list(daemon.directory.iterdir()), [])


class AccessTests(TestCase):
    async def test_theTokenGuardsBothPorts(self):
        daemon = await Daemon(self, token="s3cret").start()
        await daemon.beat("a")
        lines = await daemon.lines()
        self.assertIn("needs a token", await lines.ask("bye web a"))
        self.assertEqual(await lines.askAll(["auth s3cret", "ping"]), ["ok", "pong"])
        for daemon.token in (None, "s3cre"):
            for path in (
                "/v1/services",
                "/v1/services/web",
                "/v1/events",
                "/v1/overview",
                "/metrics",
            ):
                self.assertEqual((await daemon.request("GET", path))[0], 401)
            for method in ("PUT", "DELETE"):
                self.assertEqual((await daemon.request(method, "/v1/services/web/a"))[0], 401)
            for path in ("/healthz", "/readyz", "/"):
                await daemon.ok("GET", path)
        self.assertNotIn("s3cret", daemon.child.output)

    async def test_tlsOnBothPorts(self):
        daemon = Daemon(self)
        key, authority = certificate(daemon.directory)
        for flag, port in ("--listen", daemon.linePort), ("--http", daemon.httpPort):
            daemon.flags += [flag, f"ssl:{port}:interface=127.0.0.1:privateKey={key}"]
        await daemon.spawn().says("started with")
        context = ssl.create_default_context(cafile=authority)
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT

        def client():
            plain = socket.create_connection(("127.0.0.1", daemon.linePort), 20)
            with context.wrap_socket(plain, server_hostname="localhost") as tls:
                with tls.makefile("rb") as replies:
                    heard = [
                        tls.sendall(x) or replies.readline() for x in (b"beat web a\n", b"ping\n")
                    ]
                opener = urllib.request.build_opener(
                    urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
                )
                with opener.open(f"https://127.0.0.1:{daemon.httpPort}/v1/services/web") as page:
                    return heard, page.read()

        heard, page = await deferToThread(client)
        self.assertEqual(heard, [b"ok\n", b"pong\n"])
        self.assertIn(b'"id":"a","state":"up"', page)


class SurvivalTests(TestCase):
    async def test_whatWasAcknowledgedSurvivesKillingUnderLoad(self):
        daemon, expected = Daemon(self), {}
        for round in range(3):
            await daemon.start()
            lines = await daemon.lines()
            ids = [f"{round}-{n}" for n in range(30_000)]
            script = (
                f"beat web {id} v=1\nbeat web {id}+\nbye web {id}+\nbeat web {id} v=2\n"
                for id in ids
            )
            lines.transport.write("".join(script).encode())
            for id in ids[:1000]:
                self.assertEqual([await lines.read() for _ in range(4)], ["ok"] * 4)
                expected.update({id: {"v": "2"}, f"{id}+": None})
            daemon.kill()
        await daemon.start()
        members = await daemon.members()
        self.assertEqual({id: members.get(id, {}).get("meta") for id in expected}, expected)

    async def test_sigtermExitsAndMakesNobodyStale(self):
        daemon = await Daemon(self).start()
        await daemon.watch()
        await (await daemon.lines()).ask("beat web a")
        daemon.child.process.terminate()
        await daemon.child.exits(5)
        self.assertNotIn("Traceback", daemon.child.output)
        await daemon.start()
        self.assertEqual(await daemon.states(), {"a": "up"})

    async def test_aDaemonStoppedForThreeTtlsBuriesOnlyTheDead(self):
        daemon = await Daemon(self, "--ttl", "1.5").start()
        watch, lines = await daemon.watch(), await daemon.lines()
        await lines.ask("beat web line")
        await daemon.beat("http")
        await daemon.beat("dead")
        daemon.child.freeze()
        await sleep(4.5)
        daemon.child.thaw()
        while "down" not in watch.history("dead"):
            await sleep(0.2)
            await lines.ask("ping")
            await daemon.beat("http")
        self.assertEqual((watch.history("line"), watch.history("http")), (["up"], ["up"]))

    async def test_runningOutOfFileDescriptors(self):
        daemon = await Daemon(self).start()
        resource.prlimit(daemon.child.process.pid, resource.RLIMIT_NOFILE, (40, 40))
        member = await daemon.lines()
        await member.ask("beat web a")
        crowd = [await daemon.lines() for _ in range(60)]
        await crowd[-1].closed
        self.assertEqual(await member.askAll(["ping", "beat web b"]), ["pong", "ok"])
        for lines in crowd:
            await lines.close()
        await sleep(0.3)
        await daemon.shows(a="up", b="up")

    async def test_aDiskThatFillsUp(self):
        daemon = await Daemon(self).start()
        await daemon.beat("old")
        pid, (_, hard) = daemon.child.process.pid, resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (20_000, hard))
        code, body = await daemon.request("PUT", "/v1/services/web/new", json={"x": "y" * 4000})
        self.assertEqual(code, 503)
        self.assertIn("cannot be written", body["error"])
        await daemon.beat("old")
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (hard, hard))
        await daemon.child.says("can be written again")
        await daemon.beat("newer")

    async def test_repliesToALateReaderAreWholeAndInOrder(self):
        """Replies go straight to the socket until it fills, and then through the buffer."""
        daemon = await Daemon(self).start()
        count = 80_000

        def client():
            with socket.socket() as raw:
                raw.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
                raw.connect(("127.0.0.1", daemon.linePort))
                raw.settimeout(30)

                def send():
                    raw.sendall(b"".join(b"x%d\nping\n" % n for n in range(count)))
                    raw.shutdown(socket.SHUT_WR)

                sender = threading.Thread(target=send)
                sender.start()
                time.sleep(1.5)
                with raw.makefile("rb") as replies:
                    return replies.readlines()

        replies = await deferToThread(client)
        self.assertEqual(replies[1::2], [b"pong\n"] * count)
        self.assertEqual(
            [r.split()[3] for r in replies[::2]], [b"'x%d';" % n for n in range(count)]
        )
