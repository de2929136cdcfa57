"""Real ZooKeeper servers, and clusters of real daemons on them."""

from kazoo.client import KazooClient
from twisted.internet import reactor
from twisted.internet.defer import Deferred, gatherResults
from twisted.protocols import policies, portforward
from twisted.trial.unittest import TestCase

from examples.local_cluster import JAR, zookeeper
from tests.support.daemon import Daemon
from tests.support.real import Child, eventually, freePort, need, scratch, sleep
from tests.support.zookeeper import facts

SESSION = 2


class Server:
    def __init__(self, case, number=0, quorum=()):
        need(JAR)
        self.case, self.port, self.directory = case, freePort(), scratch(case)
        (self.directory / "myid").write_text(str(number))
        self.command = zookeeper(
            self.directory,
            self.port,
            *("tickTime=500", "initLimit=20", "syncLimit=10", "forceSync=no", *quorum),
        )
        self.command[1:1] = ["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
        need(self.command[0])

    def spawn(self):
        self.child = Child(self.case, *self.command)

    def facts(self):
        return facts(self.port)

    def serving(self):
        return eventually(lambda: "Mode" in self.facts(), 60, "ZooKeeper serves")


class Cable:
    """A way to ZooKeeper that can be cut."""

    def __init__(self, case, port):
        proxy = portforward.ProxyFactory("127.0.0.1", port)
        self._factory = policies.WrappingFactory(proxy)
        self.port = freePort()
        self.mend()
        case.addCleanup(self.cut)

    def mend(self):
        self._listening = reactor.listenTCP(self.port, self._factory, interface="127.0.0.1")

    async def cut(self):
        if self._listening.connected:
            await self._listening.stopListening()
        await sleep(0.1)
        for protocol in list(self._factory.protocols):
            protocol.transport.abortConnection()
        await sleep(0.1)


class ClusterCase(TestCase):
    timeout = 180
    size = 1

    async def setUp(self):
        numbers = range(1, self.size + 1)
        quorum = [f"server.{n}=127.0.0.1:{freePort()}:{freePort()}" for n in numbers]
        self.servers = [Server(self, n, quorum if self.size > 1 else ()) for n in numbers]
        for server in self.servers:
            server.spawn()
        for server in self.servers:
            await server.serving()
        self.hosts = ",".join(f"127.0.0.1:{server.port}" for server in self.servers)

    def daemon(self, *flags, hosts=None, session=SESSION):
        where = f"{hosts or self.hosts}/apps/heartbeat"
        return Daemon(self, "--zookeeper", where, f"--zookeeper-timeout={session}", *flags)

    async def daemons(self, count, *flags, **options):
        """The first has been running longest, so it leads and sends the webhooks."""
        first = await self.daemon(*flags, **options).start()
        others = [self.daemon(*flags, **options).start() for _ in range(count - 1)]
        return [first, *await gatherResults(map(Deferred.fromCoroutine, others))]

    def kazoo(self, **options):
        client = KazooClient(self.hosts, **options)
        client.start()
        self.addCleanup(client.close)
        self.addCleanup(client.stop)
        return client

    def keepDoing(self, work, every=0.2):
        """Repeat `work` until the test ends, or until what this returns is awaited."""
        going = True

        async def loop():
            while going:
                await work()
                await sleep(every)

        async def stop():
            nonlocal going
            going = False
            await running

        running = Deferred.fromCoroutine(loop())
        self.addCleanup(stop)
        return stop

    def pinging(self, lines):
        async def ping():
            lines.sendLine(b"ping")

        return self.keepDoing(ping)


async def allShow(daemons, **expected):
    for daemon in daemons:
        await daemon.shows(**expected)
