import signal

from twisted.trial.unittest import SynchronousTestCase, TestCase

from heartbeat_tw._daemon.access import Tokens, readTokens
from heartbeat_tw._wire.values import BadInput
from tests.daemon.support import Served
from tests.support.daemon import Daemon
from tests.support.real import scratch


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


class GrantTests(SynchronousTestCase):
    def setUp(self):
        self.rig = Served(Tokens(["old", "new"], ["reader"]))
        self.rig.ports.serveLinks(lambda: self.fail("a link was accepted"))
        self.rig.beat("a")

    def test_everyRouteIsGuarded(self):
        public = set()
        for route in self.rig.ports.router.routes():
            method = "HEAD" if route.method == "GET" else route.method
            path = route.path.format(service="web", id="a", outcome="fail")
            path += "?grace=1" if (method, "schedules" in path) == ("PUT", True) else ""
            statuses = {self.rig.request(method, path, **h).status for h in ({}, bearer("ol"))}
            if statuses != {401}:
                public.add(path.split("/")[1])
            if path != "/metrics":  # which needs a thread
                status = self.rig.request(method, path, **bearer("reader")).status
                self.assertEqual(status, 200 if method == "HEAD" else 403, route)
        self.assertEqual(public, {"", "static", "healthz", "readyz"})
        self.assertEqual((len(self.rig.events()), self.rig.view.maintenance), (1, {}))

    def test_aTokenCountsForOneRequest(self):
        client = self.rig.http()
        self.assertEqual(client.request("GET", "/v1/services", **bearer("old")).status, 200)
        self.assertEqual(client.request("GET", "/v1/services").status, 401)

    def test_aReaderCannotChangeAnythingOnTheLinePort(self):
        replies = self.rig.lines().send(b"auth reader\nbeat web b\nbye web a\nping\n")
        self.assertEqual(replies, ["ok", *["error this token may only read"] * 2, "pong"])
        self.assertEqual(len(self.rig.events()), 1)
        writer = self.rig.lines()
        self.assertIn("may only read", writer.send(b"auth old\nbeat web b\nauth reader\n")[-1])

    def test_aWithdrawnTokenEndsItsConnectionsAndNoOthers(self):
        clients = {}
        for token in ("old", "new", "reader"):
            (lines := self.rig.lines()).send(f"auth {token}\nbeat web {token}\n".encode())
            clients[token] = lines, self.rig.watch(**bearer(token))

        def ended():
            return [[client.transport.aborted for client in pair] for pair in clients.values()]

        self.rig.access.replace(Tokens(["new"], ["reader"]))
        self.assertEqual(ended(), [[True, True], [False, False], [False, False]])
        self.assertEqual((self.rig.state("old"), self.rig.state("new")), ("stale", "up"))
        self.rig.access.replace(Tokens(["newer"], ["new", "reader"]))
        self.assertEqual(ended(), [[True, True], [True, True], [False, False]])
        self.assertEqual(self.rig.access.ownToken, "newer")


class FileTests(SynchronousTestCase):
    def read(self, *contents):
        files = [content and scratch(self) / "tokens" for content in contents]
        for file, content in zip(files, contents, strict=True):
            if file:
                file.write_bytes(content)
        return readTokens(*files)

    def test_asPeopleSaveThem(self):
        tokens = self.read(b"\xef\xbb\xbfone \r\n\r\n#two\r\n# March\r\nthree", b"\n")
        self.assertEqual(tokens, Tokens(["one", "three"], []))

    def test_mistakesAreNamedAndTokensAreNot(self):
        for write, read, cause in [
            (b"\n", None, "no token in it"),
            (b"\n", b"s3cret", "no token in it"),
            (None, b"s3cret", "needs --token-file"),
            (b"s3cret", b"s3cret", "in --token-file too"),
            ("s3cret-é".encode(), None, "printable ASCII"),
            ("s3cret".encode("utf-16"), None, "utf-8"),
        ]:
            error = str(self.assertRaises(BadInput, self.read, write, read))
            self.assertIn(cause, error)
            self.assertNotIn("s3cret", error)


class ReloadTests(TestCase):
    async def test_sighup(self):
        daemon = Daemon(self, "--read-token-file", "readers", token="s3cret-old")
        tokens, readers = daemon.directory / "token", daemon.directory / "readers"
        readers.write_text("")
        daemon.runner += ("--rundir", scratch(self))
        await daemon.start()
        lines, watch = await daemon.lines(), await daemon.watch()
        await lines.askAll(["auth s3cret-old", "beat web a"])

        tokens.write_text("")
        daemon.child.process.send_signal(signal.SIGHUP)
        await daemon.child.says("the tokens stay as they were: --token-file")
        self.assertEqual(await lines.ask("ping"), "pong")
        await daemon.beat("b")

        tokens.write_text("s3cret-new\n")
        readers.write_text("s3cret-reader\n")
        daemon.child.process.send_signal(signal.SIGHUP)
        await lines.closed
        await watch.closed
        for daemon.token, status in (
            ("s3cret-old", 401),
            ("s3cret-reader", 403),
            ("s3cret-new", 200),
        ):
            self.assertEqual((await daemon.request("PUT", "/v1/services/web/b"))[0], status)
        await daemon.shows(a="stale")
        self.assertNotIn("s3cret", daemon.child.output)
