"""A real `twistd heartbeat`, and real clients and a webhook receiver to go with it."""

import json
import os
import sys

from treq.client import HTTPClient
from twisted.internet import reactor
from twisted.internet.defer import Deferred, DeferredQueue
from twisted.internet.endpoints import TCP4ClientEndpoint, connectProtocol
from twisted.protocols.basic import LineOnlyReceiver
from twisted.web import resource, server
from twisted.web.client import Agent

from tests.support.real import Child, eventually, freePort, scratch, sleep

TWISTD = ("-c", "from twisted.scripts.twistd import run; run()")


class Lines(LineOnlyReceiver):
    """A raw socket."""

    delimiter = b"\n"
    MAX_LENGTH = 2**20

    def __init__(self):
        self.received = DeferredQueue()
        self.closed = Deferred()

    @classmethod
    async def to(cls, case, port):
        lines = await connectProtocol(TCP4ClientEndpoint(reactor, "127.0.0.1", port), cls())
        case.addCleanup(lines.close)
        return lines

    def lineReceived(self, line):
        self.received.put(line.decode())

    def connectionLost(self, reason):
        self.closed.callback(None)

    def read(self):
        return self.received.get().addTimeout(20, reactor)

    def ask(self, line):
        self.sendLine(line.encode())
        return self.read()

    async def askAll(self, lines):
        self.transport.write("".join(f"{line}\n" for line in lines).encode())
        return [await self.read() for _ in lines]

    async def close(self):
        self.transport.abortConnection()
        await eventually(lambda: self.closed.called)


class Watch(Lines):
    """An event stream. HTTP/1.0, so that it comes without chunks."""

    def __init__(self):
        super().__init__()
        self.changes, self.named, self.comments, self.lastId = [], [], 0, None
        self._name = None

    def lineReceived(self, line):
        field, _, value = line.decode().partition(": ")
        if field == "id":
            self.lastId = value
        elif field == "event":
            self._name = value
        elif field == "data" and self._name:
            self.named.append((self._name, json.loads(value)))
            self._name = None
        elif field == "data":
            self.changes.append(json.loads(value))
        elif line.startswith(b":"):
            self.comments += 1

    def history(self, id):
        return [change["state"] for change in self.changes if change["id"] == id]


class Daemon:
    """Runs in a directory of its own, on loopback ports that it keeps across restarts."""

    def __init__(self, case, *flags, token=None):
        self.case = case
        self.directory = scratch(case)
        self.linePort, self.httpPort = freePort(), freePort()
        self.endpoint = f"tcp:127.0.0.1:{self.linePort}"
        self.url = f"http://127.0.0.1:{self.httpPort}"
        self.token = token
        self.runner = (sys.executable, *TWISTD, "-n", "--pidfile=")
        self.flags = [
            *("--listen", f"tcp:{self.linePort}:interface=127.0.0.1"),
            *("--http", f"tcp:{self.httpPort}:interface=127.0.0.1"),
            *flags,
        ]
        if token:
            (self.directory / "token").write_bytes(token.encode() + b"\r\n")
            self.flags += ["--token-file", "token"]
        self.client = HTTPClient(Agent(reactor))

    def spawn(self, **popen):
        environment = {**os.environ, "PYTHONUTF8": "1"}
        arguments = (*self.runner, "heartbeat", *self.flags)
        self.child = Child(self.case, *arguments, cwd=self.directory, env=environment, **popen)
        return self.child

    async def start(self, **popen):
        await self.spawn(**popen).says("started with")
        await self.ready()
        return self

    async def ready(self):
        async def check():
            return (await self.request("GET", "/readyz"))[0] == 200

        await eventually(check, 40, "the daemon is ready")

    def kill(self):
        self.child.kill()

    async def request(self, method, path, headers=None, **options):
        """The status, and the body: parsed if it is JSON."""
        headers = {
            **({"Authorization": f"Bearer {self.token}"} if self.token else {}),
            **(headers or {}),
        }
        response = await self.client.request(
            method, self.url + path, headers=headers, timeout=20, **options
        )
        text = await response.text("utf-8")
        isJSON = response.headers.getRawHeaders("Content-Type") == ["application/json"]
        return response.code, json.loads(text) if isJSON else text

    async def ok(self, method, path, **options):
        code, body = await self.request(method, path, **options)
        self.case.assertEqual(code, 200, body)
        return body

    def beat(self, id, **fields):
        return self.ok("PUT", f"/v1/services/web/{id}", json=fields)

    async def members(self, service="web"):
        found, path = {}, f"/v1/services/{service}?limit=10000"
        while path:
            page = await self.ok("GET", path)
            found.update((member["id"], member) for member in page["members"])
            path = page["next"]
        return found

    async def states(self, service="web"):
        return {id: member["state"] for id, member in (await self.members(service)).items()}

    async def shows(self, timeout=20, **expected):
        """Wait until members of `web` are in these states; None for not listed."""
        seen = {}

        async def check():
            states = await self.states()
            seen.update({id: states.get(id) for id in expected})
            return seen == expected

        await eventually(check, timeout, (expected, seen))

    def lines(self):
        return Lines.to(self.case, self.linePort)

    async def watch(self, query="", header=""):
        watch = await Watch.to(self.case, self.httpPort)
        header += f"Authorization: Bearer {self.token}\r\n" if self.token else ""
        watch.transport.write(f"GET /v1/events?{query} HTTP/1.0\r\n{header}\r\n".encode())
        await eventually(lambda: watch.comments or watch.named)
        return watch


class Receiver(resource.Resource):
    """A webhook's far end. It answers with `status`, or never if that is None."""

    isLeaf = True

    def __init__(self, case):
        super().__init__()
        self.status = 200
        self.attempts, self.posts, self._channels = [], [], []
        site = server.Site(self, timeout=None)
        site.log = lambda request: None
        self._port = reactor.listenTCP(0, site, interface="127.0.0.1")
        self.url = f"http://127.0.0.1:{self._port.getHost().port}/s3cret"
        case.addCleanup(self._close)

    def render_POST(self, request):
        self.attempts.append(request)
        self._channels.append(request.transport)
        if self.status is None:
            return server.NOT_DONE_YET
        request.setResponseCode(self.status)
        if self.status == 200:
            self.posts.append(json.load(request.content))
        return b"thanks"

    def events(self):
        return [event for post in self.posts for event in post["events"]]

    async def _close(self):
        await self._port.stopListening()
        for transport in self._channels:
            transport.abortConnection()
        await sleep(0.05)
