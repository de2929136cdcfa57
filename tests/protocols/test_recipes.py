"""The code in docs/recipes.md, as it stands there but for its times and ports."""

import re
import sys
from pathlib import Path

import txredisapi
from autobahn.twisted.websocket import WebSocketClientProtocol
from twisted.application import strports
from twisted.internet import reactor
from twisted.internet.protocol import Factory
from twisted.logger import LogLevel
from twisted.protocols.amp import AMP
from twisted.protocols.wire import Echo
from twisted.spread.pb import PBClientFactory
from twisted.trial.unittest import TestCase
from twisted.web.websocket import WebSocketClientEndpoint

from heartbeat_tw import HeartbeatTimeout, IdleTimeoutFactory
from heartbeat_tw.protocols.websocket import WebSocketHeartbeat
from tests.protocols import conch
from tests.protocols.support import Pair, autobahnFactory, built, logged
from tests.support.ports import freePort, listening
from tests.support.real import ROOT, Child, eventually, need, scratch, sleep

INTERVAL = 0.5
DEADLINE = 4 * INTERVAL


def recipe(heading, short=True):
    """The first block of Python under `heading`."""
    page = (ROOT / "docs/recipes.md").read_text("utf-8")
    code = re.search(rf"^## {heading}$.*?^```py\w*\n(.*?)^```", page, re.M | re.S)[1]
    return re.sub(r"pingInterval = \d+", f"pingInterval = {INTERVAL}", code) if short else code


def defined(code):
    names = {"__name__": "recipe", "print": lambda *args: None}
    exec(code, names)
    return names


def script(name):
    return Path(sys.executable).with_name(name)


class SimulatedTests(TestCase):
    def assertFoundWithin80Seconds(self, pair):
        pair.run(200)
        self.assertFalse(pair.connection.closed)
        pair.connection.advance(80.01)
        self.assertIsInstance(pair.connection.reason.value, HeartbeatTimeout)

    def test_autobahn(self):
        factory = defined(recipe("autobahn", short=False))["factory"]
        factory.setProtocolOptions(openHandshakeTimeout=0, closeHandshakeTimeout=0)
        pair = Pair(self, built(factory), built(autobahnFactory(WebSocketClientProtocol)))
        pair.theirs.sendMessage(b"hello")
        pair.flush()
        self.assertTrue(pair.sent.endswith(b"\x81\x05hello"))
        self.assertFoundWithin80Seconds(pair)

    def test_amp(self):
        names = defined(recipe("AMP", short=False))
        pair = Pair(self, built(names["factory"]), AMP())
        call = pair.theirs.callRemote(names["Sum"], a=1, b=2)
        self.assertFoundWithin80Seconds(pair)
        self.assertEqual(self.successResultOf(call), {"total": 3})

    def test_broker(self):
        factory = defined(recipe("Perspective Broker", short=False))["factory"]
        self.assertFoundWithin80Seconds(Pair(self, built(factory), built(PBClientFactory())))

    def test_ssh(self):
        factory = conch.serverFactory(defined(recipe("SSH", short=False))["factory"].protocol)
        self.assertFoundWithin80Seconds(Pair(self, built(factory), conch.Client()))


class Mute(WebSocketHeartbeat):
    """A client that sends no pings, and answers none once it is frozen."""

    pingInterval, heard, lost = None, None, False

    def textMessageReceived(self, message):
        self.heard = message

    def connectionLost(self, reason):
        self.lost = True


class ProgramTests(TestCase):
    timeout = 90

    async def echoesUntilFrozen(self, server, port, verdict):
        await eventually(lambda: listening(port) or server.process.poll(), 60)
        endpoint = WebSocketClientEndpoint.new(reactor, f"ws://127.0.0.1:{port}/echo")
        client = await endpoint.connect(Factory.forProtocol(Mute))
        stream = client.transport.transport
        self.addCleanup(eventually, lambda: client.lost)
        self.addCleanup(stream.abortConnection)
        await sleep(DEADLINE + INTERVAL)
        client.transport.sendTextMessage("hello")
        await eventually(lambda: client.heard == "hello")
        stream.pauseProducing()
        await server.says(verdict, DEADLINE + 8)
        self.assertNotIn("Traceback", server.output)

    async def test_webSocket(self):
        port = freePort()
        server = Child.python(self, "-c", recipe("Twisted's WebSocket").replace("8080", str(port)))
        await self.echoesUntilFrozen(server, port, "The peer stopped answering")

    async def test_daphne(self):
        directory, port = scratch(self), freePort()
        (directory / "asgi.py").write_text(recipe("daphne") + ASGI_ECHO)
        endpoint = f"heartbeat:allIdle=120:tcp:{port}:interface=127.0.0.1"
        server = Child.python(
            self, "-m", "daphne", "-e", endpoint, "asgi:application", cwd=directory
        )
        await self.echoesUntilFrozen(server, port, "disconnect 1006")

    async def test_redis(self):
        port = freePort()
        server = Child(
            self,
            *(need("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""),
            cwd=scratch(self),
        )
        await server.says("Ready to accept")
        self.patch(txredisapi.RedisFactory, "protocol", txredisapi.RedisFactory.protocol)
        defined(recipe("Redis"))
        redis = await txredisapi.Connection("127.0.0.1", port, reconnect=False)
        self.addCleanup(redis.disconnect)
        errors = logged(self, LogLevel.error)

        transaction = await redis.multi()
        await transaction.set("key", "value")
        await sleep(1.5 * INTERVAL)
        self.assertEqual(await transaction.commit(), ["OK"])
        await eventually(lambda: transaction.roundTripTime)
        self.assertIsNone(await redis.blpop("queue", timeout=int(DEADLINE + 1)))

        server.freeze()
        self.assertIsInstance(await transaction.whenDead(), HeartbeatTimeout)
        await transaction.whenDisconnected()
        self.assertEqual(errors, [])

    async def test_buildbot(self):
        directory, port = scratch(self), freePort()
        (directory / "master.cfg").write_text(recipe("Buildbot") + MASTER_CFG % port)
        master = Child.python(self, "-c", MASTER, cwd=directory)
        await master.says("BuildMaster is running", 60)
        worker = Child.python(self, "-c", WORKER % port, cwd=scratch(self))
        await master.says("Got workerinfo from 'one'")
        await sleep(DEADLINE + INTERVAL)
        self.assertNotIn("detached", master.output)
        worker.freeze()
        await master.says("Worker.detached(one)", DEADLINE + 8)
        self.assertNotIn("Traceback", master.output + worker.output)

    async def test_strports(self):
        factory, plain = Factory.forProtocol(Echo), "tcp:0:interface=127.0.0.1"
        with self.assertRaises((ValueError, AttributeError, TypeError)):
            strports.listen(f"heartbeat:allIdle=60:{plain}", factory)
        service = strports.service(f"heartbeat:allIdle=60:{plain}", factory)
        service.startService()
        await service.stopService()
        await strports.listen(plain, IdleTimeoutFactory(factory, allIdle=60)).stopListening()


ASGI_ECHO = """
async def application(scope, receive, send):
    await receive()
    await send({"type": "websocket.accept"})
    while (event := await receive())["type"] == "websocket.receive":
        await send({"type": "websocket.send", "text": event["text"]})
    print("disconnect", event["code"])
"""

MASTER_CFG = """
from buildbot.config import BuilderConfig
from buildbot.process.factory import BuildFactory
from buildbot.schedulers.triggerable import Triggerable
from buildbot.worker import Worker

BuildmasterConfig = {
    "workers": [Worker("one", "secret")],
    "builders": [BuilderConfig(name="empty", workername="one", factory=BuildFactory())],
    "schedulers": [Triggerable(name="never", builderNames=["empty"])],
    "protocols": {"pb": {"port": "tcp:%d:interface=127.0.0.1"}},
    "db": {"db_url": "sqlite://"},
    "buildbotNetUsageData": None,
}
"""

_RUN = """
import sys
from twisted.internet import reactor
from twisted.python import log

log.startLogging(sys.stdout)
reactor.callWhenRunning(service.startService)
reactor.callLater(90, reactor.crash)
reactor.run()
"""
MASTER = "from buildbot.master import BuildMaster\nservice = BuildMaster('.')" + _RUN
WORKER = (
    "from buildbot_worker.bot import Worker\n"
    "service = Worker('127.0.0.1', %d, 'one', 'secret', '.', keepalive=600)" + _RUN
)
