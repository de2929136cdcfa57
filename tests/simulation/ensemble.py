"""
ZooKeeper in memory, as one machine on the simulated network.

tests/cluster/test_coordinator.py holds this and the real thing to the same behaviour.
"""

from collections import defaultdict, deque
from typing import NamedTuple

from twisted.internet.defer import Deferred, fail, succeed

from heartbeat_tw._cluster.coordinator import (
    Check,
    Conflict,
    Create,
    Delete,
    Disconnected,
    Node,
)

IP = "10.0.9.9"
MAX_REQUEST = 2**20


class Znode(NamedTuple):
    node: Node
    owner: object = None


class Ensemble:
    """@ivar observers: Each is given every transaction that is made, and its client."""

    def __init__(self, network, skew=0):
        self.network, self.skew = network, skew
        self.znodes, self.clients, self.observers = {}, [], []
        self.up = True
        self.writes = self.written = 0
        self.watches = defaultdict(list)

    def stop(self):
        self.up = False
        for client in self.clients:
            client.disconnect()

    def start(self):
        self.up = True
        for client in self.clients:
            client.heard = self.network.now

    def wipe(self):
        self.stop()
        self.znodes = {}
        self.start()

    def expire(self, client):
        client.disconnect()
        owned = [path for path, znode in self.znodes.items() if znode.owner is client]
        if owned:
            self.transact([Delete(path) for path in owned], client)

    def children(self, path, znodes=None):
        pairs = (other.rpartition("/") for other in znodes or self.znodes)
        return [name for parent, _, name in pairs if parent == path]

    def transact(self, operations, client=None):
        znodes, fired = dict(self.znodes), []
        now = self.network.now + self.skew
        for index, operation in enumerate(operations):
            path = operation.path
            found, parent = znodes.get(path), path.rpartition("/")[0]
            if isinstance(operation, Create):
                if found or (parent and parent not in znodes):
                    raise Conflict(index)
                znodes[path] = Znode(Node(operation.data, 0, now), operation.ephemeral and client)
                fired.append(("children", parent))
            elif not found or getattr(operation, "version", -1) not in (-1, found.node.version):
                raise Conflict(index)
            elif isinstance(operation, Delete):
                if not parent and self.children(path, znodes):
                    raise Conflict(index)
                del znodes[path]
                fired += [("get", path), ("children", path), ("children", parent)]
            elif not isinstance(operation, Check):
                node = Node(operation.data, found.node.version + 1, now)
                znodes[path] = found._replace(node=node)
                fired.append(("get", path))
        size = sum(len(getattr(operation, "data", b"")) for operation in operations)
        assert size < MAX_REQUEST
        self.znodes, self.writes, self.written = znodes, self.writes + 1, self.written + size
        for observer in self.observers:
            observer(operations, client)
        for key in fired:
            for connection, watch in self.watches.pop(key, ()):
                connection.answers.send(watch)


class Client:
    """A `Coordinator`."""

    def __init__(self, ensemble, process, session):
        self.ensemble, self.process, self.session = ensemble, process, session
        self.network = ensemble.network
        self.heard = self.network.now
        self._connection = None
        self._stopped = False

    def start(self, connected, refused):
        self._connected = connected
        self.ensemble.clients.append(self)
        self.network.later(self.network.latency(), self._patrol)

    def reconnect(self):
        self.disconnect()

    def stop(self):
        self._stopped = True
        if self._reaches():
            self.ensemble.expire(self)
        self.disconnect()
        return succeed(None)

    def disconnect(self):
        connection, self._connection = self._connection, None
        if connection:
            connection.open = False
            self.process.callLater(self.network.latency(), connection.end)

    def _reaches(self):
        return self.ensemble.up and self.network.passes(self.process.ip, IP)

    def _patrol(self):
        now = self.network.now
        if self.process.running and not self._stopped and self._reaches():
            self.heard = now
            if not self._connection:
                self._connection = Connection(self)
                self.process.callLater(0.005, self._connected, self._connection)
        elif now - self.heard > self.session and self.ensemble.up:
            self.ensemble.expire(self)
            if self._stopped or not self.process.alive:
                return
        elif now - self.heard > self.session * 2 / 3:
            self.disconnect()
        self.network.later(self.network.random.uniform(0.3, 0.6), self._patrol)


class Queue:
    """One direction of a connection. What is under way when it ends may still arrive."""

    def __init__(self, connection, source, destination, process):
        self._connection, self._ends, self._process = connection, (source, destination), process
        self._network = connection.client.network
        self._items = deque()

    def send(self, function, *args):
        self._items.append((function, args))
        if len(self._items) == 1:
            self._wake()

    def _wake(self):
        self._network.at(self._network.now + self._network.latency(), self._process, self._deliver)

    def _deliver(self):
        if self._network.passes(*self._ends, self._connection.open and self._wake):
            items, self._items = self._items, deque()
            for function, args in items:
                if self._connection.open or not self._process:
                    function(*args)


class Connection:
    def __init__(self, client):
        self.client, self._ensemble = client, client.ensemble
        self.open = True
        self._requests = Queue(self, client.process.ip, IP, None)
        self.answers = Queue(self, IP, client.process.ip, client.process)
        self._waiting = {}
        self._ended = False

    def end(self):
        self._ended = True
        while self._waiting:
            self._answer(next(iter(self._waiting)), Disconnected())

    def _answer(self, waiting, result):
        del self._waiting[waiting]
        (waiting.errback if isinstance(result, Exception) else waiting.callback)(result)

    def _ask(self, function, *args):
        def serve():
            try:
                self.answers.send(self._answer, waiting, function(*args))
            except Conflict as conflict:
                self.answers.send(self._answer, waiting, conflict)

        if self._ended:
            return fail(Disconnected())
        self._waiting[waiting := Deferred()] = None
        if self.open:
            self._requests.send(serve)
        return waiting

    def _read(self, kind, path, watch):
        if path not in self._ensemble.znodes:
            return None
        if watch:
            self._ensemble.watches[kind, path].append((self, watch))
        return self._ensemble.znodes[path].node if kind == "get" else self._ensemble.children(path)

    def get(self, path, watch=None):
        return self._ask(self._read, "get", path, watch)

    def children(self, path, watch=None):
        return self._ask(self._read, "children", path, watch)

    def transact(self, operations):
        return self._ask(self._ensemble.transact, operations, self.client)

    def sync(self):
        return self._ask(lambda: None)

    createRoot = sync
