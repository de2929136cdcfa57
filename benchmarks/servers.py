"""The servers that are measured, as real processes on loopback, and sockets to load them."""

import json
import resource
import selectors
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import psutil

from benchmarks.harness import ROOT, progress
from examples import local_cluster
from tests.support.ports import freePort, listening
from tests.support.zookeeper import facts

TWISTD = (sys.executable, "-c", "from twisted.scripts.twistd import run; run()", "-n", "--pidfile=")

resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)


def installed(program: str) -> bool:
    found = bool(shutil.which(program)) or Path(program).is_file()
    if not found:
        progress(f"{program} is not installed, so it is left out")
    return found


def until(check: Callable[[], object], timeout: float = 120, every: float = 0.005) -> float:
    """How long it took for `check` to come true."""
    started = time.monotonic()
    while not check():
        if time.monotonic() - started > timeout:
            raise TimeoutError(f"not within {timeout} s: {check}")
        time.sleep(every)
    return time.monotonic() - started


class Server(ExitStack):
    """Has a directory and a port, and is killed at the end of a `with`."""

    def __init__(self) -> None:
        super().__init__()
        self.directory = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.port = freePort()
        self._sockets = self.enter_context(ExitStack())

    def run(self, *command: object, cwd: Path | None = None) -> "Server":
        with (self.directory / "log").open("ab") as log:
            self.process = psutil.Popen(
                list(map(str, command)), cwd=cwd or self.directory, stdout=log, stderr=log
            )
        self.callback(self.kill)
        until(lambda: listening(self.port))
        return self

    def kill(self) -> None:
        if self.process.poll() is None:
            self.process.kill()
            self.process.wait()

    def cpu(self) -> float:
        return sum(self.process.cpu_times()[:2])

    def megabytes(self) -> float:
        return self.process.memory_info().rss / 1e6

    def connect(self, port: int | None = None) -> socket.socket:
        connection = socket.create_connection(("127.0.0.1", port or self.port), 120)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.settimeout(None)
        return self._sockets.enter_context(connection)


class Daemon(Server):
    def __init__(self, *flags: str) -> None:
        super().__init__()
        self.httpPort, self._flags = freePort(), flags
        self.start()

    def start(self) -> None:
        listen, http = (f"tcp:{port}:interface=127.0.0.1" for port in (self.port, self.httpPort))
        self.run(*TWISTD, "heartbeat", "--listen", listen, "--http", http, *self._flags)
        until(lambda: listening(self.httpPort) and "error" not in self.get("/readyz"))

    def get(self, path: str) -> Any:
        return json.loads(fetch(self.httpPort, "GET", path))

    def count(self, state: str) -> int:
        return sum(service[state] for service in self.get("/v1/services")["services"])

    def watch(self, query: str = "") -> socket.socket:
        connection = self.connect(self.httpPort)
        connection.sendall(f"GET /v1/events?{query} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        return connection


def fetch(port: int, method: str, path: str, body: str | None = None) -> bytes:
    with closing(HTTPConnection("127.0.0.1", port, timeout=120)) as http:
        http.request(method, path, body)
        return http.getresponse().read()


def zookeeper(*settings: str) -> Server:
    server = Server()
    server.run(*local_cluster.zookeeper(server.directory, server.port, *settings))
    until(lambda: "Mode" in facts(server.port))
    return server


def background(stack: ExitStack, command: Sequence[str]) -> "subprocess.Popen[bytes]":
    """A helping process, from `harness.command`, that is killed when `stack` ends."""
    process = stack.enter_context(subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE))
    stack.callback(process.kill)
    return process


def beatLines(numbers: Iterable[int], ttl: float, services: int = 100) -> bytes:
    return b"".join(
        b"beat service-%d node-%d ttl=%g address=host-%d.example:8080 zone=z%d\n"
        % (n % services, n, ttl, n, n % 8)
        for n in numbers
    )


def pipeline(connections: Sequence[socket.socket], scripts: Sequence[bytes], ok: bytes) -> int:
    """Send each connection its lines as fast as it takes them. Every reply has to be `ok`."""
    with selectors.DefaultSelector() as selector:
        for connection, script in zip(connections, scripts, strict=True):
            state = [memoryview(script), ok * script.count(b"\n"), 0]
            selector.register(connection, selectors.EVENT_READ | selectors.EVENT_WRITE, state)
        while selector.get_map():
            if not (ready := selector.select(120)):
                raise TimeoutError("the server has stopped answering")
            for (connection, _, _, state), events in ready:
                unsent, expected, received = state
                if events & selectors.EVENT_WRITE:
                    state[0] = unsent = unsent[connection.send(unsent, socket.MSG_DONTWAIT) :]
                    if not unsent:
                        selector.modify(connection, selectors.EVENT_READ, state)
                if events & selectors.EVENT_READ:
                    data = connection.recv(65536)
                    if not data or not expected.startswith(data, received):
                        raise RuntimeError(f"unexpected reply: {data[:200]!r}")
                    state[2] += len(data)
                    if state[2] == len(expected):
                        selector.unregister(connection)
    return sum(script.count(b"\n") for script in scripts)


def ping(connections: Sequence[socket.socket]) -> None:
    pipeline(connections, [b"ping\n"] * len(connections), b"pong\n")
