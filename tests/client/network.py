"""A network in memory, on a simulated clock, with hosts that can be frozen and killed."""

from collections import Counter, deque

from twisted.internet import address, error, interfaces, task
from twisted.internet.protocol import Factory
from twisted.python.failure import Failure
from zope.interface import implementer

from heartbeat_tw import HashedWheelTimer, MissedPings, PingPongProtocol
from heartbeat_tw._daemon.access import Access
from heartbeat_tw._daemon.api import API
from heartbeat_tw._daemon.http import HTTPServerFactory
from heartbeat_tw._daemon.lineserver import LineServerFactory
from heartbeat_tw._registry.core import Registry
from heartbeat_tw._wire.record import parseChange


@implementer(interfaces.ITransport, interfaces.IConsumer, interfaces.IPushProducer)
class Pipe:
    """One end of a connection. What it receives waits while it is paused or the host is frozen."""

    __slots__ = ("__dict__", "ended", "host", "inbox", "network", "other", "paused", "protocol")
    disconnecting = False

    def __init__(self, network, host):
        self.network, self.host, self.inbox = network, host, ()
        self.paused = self.ended = False
        network.pipes.add(self)

    def write(self, data):
        if data and not self.disconnecting:
            if self.other.host:
                self.other.host.received += data
            self.other.post(data)

    def writeSequence(self, data):
        Pipe.write(self, b"".join(data))

    def post(self, item):
        self.inbox += (item,)
        self.network.wake(self)

    def deliver(self):
        while self.inbox and not (self.ended or self.paused):
            if (self.host or self.other.host).frozen and (self.host or not self.disconnecting):
                return
            item, self.inbox = self.inbox[0], self.inbox[1:]
            if isinstance(item, Exception):
                self.ended = self.disconnecting = True
                self.network.pipes.discard(self)
                self.protocol.connectionLost(Failure(item))
            elif not self.disconnecting:
                self.protocol.dataReceived(item)

    def loseConnection(self):
        if not self.disconnecting:
            self.disconnecting, self.paused = True, False
            self.post(error.ConnectionDone())
            self.other.post(error.ConnectionDone())

    def abortConnection(self):
        Pipe.loseConnection(self)

    def pauseProducing(self):
        self.paused = not self.disconnecting

    def resumeProducing(self):
        self.paused = False
        self.network.wake(self)

    def getPeer(self):
        return address.IPv4Address("TCP", (self.other.host or self.host).ip, 1)

    def registerProducer(self, *args):
        pass

    getHost, stopProducing, unregisterProducer = getPeer, abortConnection, registerProducer


class Host:
    """A frozen host accepts connections and says nothing; an unplugged one does not even that."""

    def __init__(self, network, ports):
        self.network, self.ports = network, ports
        number = len(network.hosts) + 1
        self.ip = f"10.0.{number // 256}.{number % 256}"
        network.hosts[self.ip] = self
        self.frozen = self.dead = self.unplugged = False
        self.attempts = []  # when
        self.received = bytearray()

    def connections(self):
        return [pipe for pipe in self.network.pipes if pipe.host is self]

    def freeze(self):
        self.frozen = True

    def thaw(self):
        self.frozen = self.dead = False
        for pipe in self.connections():
            self.network.wake(pipe, pipe.other)

    def hangUp(self):
        for pipe in self.connections():
            pipe.abortConnection()

    def kill(self):
        self.dead, self.frozen = True, False
        self.hangUp()


class Connector:
    def __init__(self, network, host, port, factory):
        self.network, self.host, self.port, self.factory = network, host, port, factory
        self.stopped = False

    def getDestination(self):
        return address.IPv4Address("TCP", self.host.ip, self.port)

    def stopConnecting(self):
        self.stopped = True

    def deliver(self):
        if self.stopped or self.host.unplugged:
            return
        if self.host.dead:
            self.factory.clientConnectionFailed(self, Failure(error.ConnectionRefusedError()))
        elif client := self.factory.buildProtocol(self.getDestination()):
            near, far = Pipe(self.network, None), Pipe(self.network, self.host)
            near.other, far.other = far, near
            near.protocol, far.protocol = client, self.host.ports[self.port].buildProtocol(None)
            far.protocol.makeConnection(far)
            client.makeConnection(near)


class Network(task.Clock):
    """Stands in for the reactor. `timer` is for clients, and `theirs` for what they talk to."""

    def __init__(self):
        super().__init__()
        self.timer = HashedWheelTimer(0.01, clock=self)
        self.theirs = HashedWheelTimer(0.05, clock=self)
        self.hosts, self.pipes, self._ready = {}, set(), deque()

    def connectTCP(self, host, port, factory, timeout=30, bindAddress=None):
        connector = Connector(self, self.hosts[host], port, factory)
        connector.host.attempts.append(self.seconds())
        factory.startedConnecting(connector)
        self.wake(connector)
        return connector

    def wake(self, *things):
        self._ready.extend(things)

    def run(self, seconds=0):
        until = self.seconds() + seconds
        while True:
            while self._ready:
                self._ready.popleft().deliver()
            if not self.calls or self.calls[0].getTime() > until + 1e-9:
                break
            call = self.calls.pop(0)
            self.rightNow, call.called = max(self.rightNow, call.getTime()), 1
            call.func(*call.args, **call.kw)
        self.rightNow = max(self.rightNow, until)

    def until(self, check, limit, step=0.01):
        """The seconds that it takes for `check()` to come true."""
        start = self.seconds()
        self.run()
        while not check():
            if self.seconds() - start > limit:
                raise AssertionError(f"not within {limit} s")
            self.run(step)
        return self.seconds() - start

    def stall(self, seconds):
        """The clients' process is blocked: its timers will run before its reads."""
        self.rightNow += seconds
        self.timer.resumedAt = self.rightNow
        self.timer.stalledFor += seconds
        self.calls.sort(key=lambda call: getattr(call.func, "__self__", 0) is not self.timer._alarm)
        self.advance(0)

    def leftBehind(self):
        """The clients' timers and sockets."""
        return [*self.timer.getDelayedCalls(), *(pipe for pipe in self.pipes if not pipe.host)]


class Daemon(Host):
    """The real registry and both of its servers."""

    def __init__(self, network, token=None):
        super().__init__(network, {})
        self.endpoint, self.url = f"tcp:{self.ip}:8740", f"http://{self.ip}:8741"
        self.access = Access(token, anonymous=True)
        self._boot()

    def _boot(self, members=()):
        self.registry = registry = Registry(self.network.theirs)
        for member in members:
            registry.restore(member.service, member.id, member.record, "up", None)
        registry.start()
        self.api = API(registry, self.access)
        self.ports[8740] = LineServerFactory(registry, self.access)
        self.ports[8741] = HTTPServerFactory(registry.timer, self.api.handle)

    def restart(self):
        """As from its state file."""
        self._boot(self.everyone())
        self.thaw()

    def everyone(self):
        services = self.registry.roster.services.values()
        return [member for service in services for member in service.members.values()]

    def states(self):
        return {member.id: member.state for member in self.everyone()}

    def counts(self):
        return Counter(self.states().values())

    def history(self, id):
        return [event.state for event in self.registry.log.after(0, 10**7) if event.id == id]

    def beat(self, id, service="web", **fields):
        self.registry.beat(service, id, parseChange({"ttl": 86400, **fields}.items()))

    def leave(self, id):
        self.registry.leave("web", id)

    def fallBehind(self, behind=True):
        self.registry.backend.outOfDate = behind
        self.api.watchers.statusChanged()


class Link(PingPongProtocol):
    """A client that gives up on a server three to four seconds after it falls silent."""

    pingInterval = 1
    failureDetector = MissedPings(3)


class Echo(PingPongProtocol):
    pingInterval = 3600

    def messageReceived(self, line):
        self.sendLine(line)


class Server(Host):
    def __init__(self, network, pingInterval=3600):
        super().__init__(network, {9000: Factory.forProtocol(self._build)})
        self.address, self.pingInterval = f"{self.ip}:9000", pingInterval
        self.endpoint = f"tcp:{self.address}"

    def _build(self):
        echo = Echo()
        echo.idleTimer, echo.pingInterval = self.network.theirs, self.pingInterval
        return echo
