import json
import subprocess
from urllib.parse import quote

from prometheus_client.parser import text_string_to_metric_families
from twisted.internet.threads import deferToThread
from twisted.trial.unittest import TestCase

from tests.support.daemon import Daemon, Lines
from tests.support.real import eventually, need

NASTY = '<b>"é\\ /?#%{x}'


class HTTPTests(TestCase):
    async def setUp(self):
        self.daemon = await Daemon(self).start()

    async def curl(self, path, *options):
        command = [need("curl"), "-s", "--noproxy", "*", *options, self.daemon.url + path]
        return json.loads(await deferToThread(subprocess.check_output, command))

    async def test_curlIsAWholeClient(self):
        path = "/v1/services/web/a"
        await self.curl(f"{path}?TTL=5m&address=[::1]:80&zone=Zürich;1", "-gXPUT")
        member = await self.curl(path, "-XPUT", "-d", '{"meta": {"load": 0.5}}\r\n')
        self.assertEqual(
            [member[key] for key in ("state", "ttl", "address", "meta")],
            ["up", 300, "[::1]:80", {"zone": "Zürich;1", "load": 0.5}],
        )
        await self.curl(f"{path}?ttl=0.3", "-XPUT")
        await self.daemon.shows(a="down")
        self.assertGreaterEqual((await self.curl(path))["silentFor"], 0.3)
        counts = (await self.curl("/v1/services/"))["services"]
        self.assertEqual(counts, [{"name": "web", "up": 0, "stale": 0, "down": 1}])
        await self.curl(path, "-XDELETE")
        self.assertEqual(await self.daemon.members(), {})

    async def test_badRequestsNameTheCauseAndChangeNothing(self):
        member = "/v1/services/web/a"
        for method, path, options, code, cause in [
            ("PUT", member + "?ttl=soon", {}, 400, "ttl must be a duration"),
            ("PUT", member, {"data": b"ttl=30"}, 400, "not JSON"),
            ("PUT", member, {"data": b"[" * 9000}, 400, "not JSON"),
            ("PUT", member, {"data": b"[]"}, 400, "JSON object"),
            ("PUT", member, {"data": b" " * 500_000}, 413, "16384 bytes"),
            ("PUT", member + "%0A", {}, 400, "control character"),
            ("PUT", member + "%FF", {}, 400, "not UTF-8"),
            ("PUT", member + "?" + "x" * 20_000, {}, 431, "16384 bytes"),
            ("POST", member, {"data": {"ttl": "30"}}, 405, "use PUT"),
            ("OPTIONS", member, {}, 405, "not allowed"),
            ("GET", member + "?ttl=30", {}, 404, "a beat is a PUT"),
            ("PUT", "/v1/services/web", {}, 405, "use GET"),
            ("GET", "/v2", {}, 404, "no such path"),
            ("GET", "/v1/services/web?state=dead", {}, 400, "up, stale or down"),
            ("GET", "/v1/services/web?limit=0", {}, 400, "limit must be"),
            ("GET", "/v1/events?servce=web", {}, 400, "unknown parameter 'servce'"),
            ("PUT", member, {"headers": {"Host": "rebound.example:8741"}}, 403, "Host"),
            ("GET", "/v1/services", {"headers": {"Host": "127.0.0.1.example"}}, 403, "Host"),
        ]:
            status, body = await self.daemon.request(method, path, **options)
            self.assertEqual(status, code, body)
            self.assertIn(cause, body["error"])
        for host in ("LocalHost:1", "[::1]:8741"):
            listed = await self.daemon.ok("GET", "/v1/services", headers={"Host": host})
            self.assertEqual(listed["services"], [])

        chunked = "PUT /v1/services/web/a HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
        for request, status in (
            ("ping\r", 400),
            (f"{chunked}5000\r\n{' ' * 0x5000}\r\n0\r\n\r", 413),
        ):
            raw = await Lines.to(self, self.daemon.httpPort)
            self.assertIn(f" {status} ", await raw.ask(request))
            await raw.closed
        self.assertEqual(await self.daemon.members(), {})
        self.assertNotIn("Traceback", self.daemon.child.output)

    async def test_aPagedListAndAWatchMissNothing(self):
        lines = await self.daemon.lines()
        await lines.askAll([f"beat web m{n:04}" for n in range(2500)])
        view, path, revisions = {}, "/v1/services/web?state=UP", set()
        while path:
            page = await self.daemon.ok("GET", path)
            view.update((member["id"], member["meta"]) for member in page["members"])
            path, n = page["next"], len(view)
            revisions.add(page["revision"])
            await lines.askAll([f"bye web m{n // 2:04}", f"beat web a{n}", f"beat web m0000 n={n}"])
        (revision,) = revisions
        await lines.ask("beat other x")
        watch = await self.daemon.watch(f"service=web&revision={revision}")
        await eventually(lambda: len(watch.changes) == 9)
        for change in watch.changes:
            view[change["id"]] = change["meta"]
            if change["state"] == "left":
                del view[change["id"]]
        self.assertEqual(view, {id: m["meta"] for id, m in (await self.daemon.members()).items()})

    async def test_largeMembersMakeShorterPages(self):
        lines = await self.daemon.lines()
        await lines.askAll([f"beat web m{n} text={'x' * 4000}" for n in range(1000)])
        self.assertEqual(len((await self.daemon.ok("GET", "/v1/services/web"))["members"]), 500)
        self.assertEqual(len(await self.daemon.members()), 1000)

    async def test_aWatchResumesOrIsToldToStartAgain(self):
        first = await self.daemon.watch("keepalive=0.1")
        await self.daemon.beat("a")
        await eventually(lambda: first.changes and first.comments > 2)
        await first.close()
        await self.daemon.beat("b")
        header = f"Last-Event-ID: {first.lastId}\r\n"
        second = await self.daemon.watch(header=header)
        await eventually(lambda: second.changes)
        self.assertEqual([change["id"] for change in second.changes], ["b"])

        self.daemon.kill()
        await self.daemon.start()
        for id in "cde":
            await self.daemon.beat(id)
        third = await self.daemon.watch(header=header)
        await third.closed
        self.assertEqual(([name for name, _ in third.named], third.changes), (["reset"], []))

    async def test_namesStayTextInEventsMetricsAndLogs(self):
        watch = await self.daemon.watch()
        path = "/v1/services/{0}/{0}".format(quote(NASTY, safe=""))
        await self.daemon.ok("PUT", path, json={"note": "a\n\ndata: forged\r\n"})
        await eventually(lambda: watch.changes)
        (change,) = watch.changes
        self.assertEqual((change["id"], change["meta"]["note"]), (NASTY, "a\n\ndata: forged\r\n"))
        await self.daemon.child.says(f"{NASTY!r} {NASTY!r}: new -> up")

        families = text_string_to_metric_families(await self.daemon.ok("GET", "/metrics"))
        samples = {
            (s.name, *sorted(s.labels.values())): s.value for f in families for s in f.samples
        }
        self.assertEqual(samples["heartbeat_members", NASTY, "up"], 1)
        self.assertEqual(samples["heartbeat_transitions_total", "up"], 1)
        self.assertEqual(samples["heartbeat_beats_total",], 1)
        self.assertEqual(samples["heartbeat_watchers",], 1)
        self.assertGreater(samples["process_open_fds",], 0)
