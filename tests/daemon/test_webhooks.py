from hyperlink import URL
from twisted.internet import reactor
from twisted.trial.unittest import TestCase

from heartbeat_tw._daemon import webhooks
from heartbeat_tw._registry.outbox import Outbox
from tests.support.daemon import Daemon, Receiver
from tests.support.real import eventually, freePort


class WebhookTests(TestCase):
    async def test_downAndRecoveryButNotJoiningOrLeaving(self):
        hook, stuck = Receiver(self), Receiver(self)
        stuck.status = None
        refused = f"http://localhost:{freePort()}/s3cret"
        urls = (stuck.url, refused, hook.url.replace("//", "//me:p%40ss@"))
        daemon = await Daemon(self, *(f"--webhook={url}" for url in urls)).start()
        await daemon.beat("leaver")
        await daemon.ok("DELETE", "/v1/services/web/leaver")
        await daemon.beat("<!channel>`", ttl=0.2)
        await eventually(hook.events)
        await daemon.beat("<!channel>`", ttl=60)
        await eventually(lambda: len(hook.posts) == 2)
        self.assertEqual(
            [post["text"] for post in hook.posts],
            ["`web` `&lt;!channel&gt;'` is down", "`web` `&lt;!channel&gt;'` has recovered"],
        )
        self.assertEqual(hook.attempts[0].getPassword(), b"p@ss")
        self.assertIn('webhook_backlog{webhook="1"} 2.0', await daemon.ok("GET", "/metrics"))
        await daemon.child.says("webhook 2 failed (twisted.internet.error.ConnectionRefusedError)")
        daemon.child.process.terminate()
        await daemon.child.exits(5)
        for secret in ("s3cret", "localhost", "127.0.0.1", "Traceback"):
            self.assertNotIn(secret, daemon.child.output)

    async def test_alertsOutliveARestartInOrder(self):
        hook = Receiver(self)
        hook.status = 500
        daemon = await Daemon(self, "--webhook", hook.url).start()
        await daemon.beat("a", ttl=0.2)
        await daemon.child.says("status 500")
        await daemon.beat("a", ttl=60)
        daemon.kill()
        hook.status = 200
        await daemon.start()
        await eventually(hook.events)
        self.assertEqual([event["state"] for event in hook.events()], ["down", "up"])

    async def test_aMassFailureIsBatched(self):
        hook = Receiver(self)
        daemon = await Daemon(self, "--webhook", hook.url).start()
        await (await daemon.lines()).askAll([f"beat web m{n} ttl=1" for n in range(10_000)])
        await eventually(lambda: len(hook.events()) == 10_000)
        self.assertLess(len(hook.posts), 20)
        self.assertEqual(len({event["eventId"] for event in hook.events()}), 10_000)
        self.assertLess(max(len(post["text"]) for post in hook.posts), 500)

    async def test_aPostThatHangsIsRepeatedAndOverflowIsReported(self):
        self.patch(webhooks, "TIMEOUT", 0.5)
        receiver = Receiver(self)
        receiver.status = None
        hook = webhooks.Webhook(URL.from_text(receiver.url), 1, reactor, reactor)
        self.addCleanup(hook.stop)
        alerts = [(n, f'{{"service":"s","id":"{n}","state":"down"}}') for n in range(1, 6)]
        outbox = Outbox([hook.key], maxBytes=2 * len(alerts[0][1]))
        hook.start(outbox)
        outbox.extend(alerts)
        await eventually(lambda: receiver.attempts)
        receiver.status = 200
        await eventually(lambda: not outbox.queues[hook.key].alerts)
        post = receiver.posts[-1]
        self.assertEqual(([e["id"] for e in post["events"]], post["dropped"]), (["4", "5"], 3))
