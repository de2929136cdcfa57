"""Puts the daemon together, and starts and stops it in order."""

import contextlib
import gc
import socket
import sys
from functools import partial
from typing import Any

from twisted.application.service import Service
from twisted.internet.defer import Deferred, gatherResults, maybeDeferred
from twisted.internet.endpoints import serverFromString
from twisted.internet.protocol import Factory
from twisted.internet.threads import deferToThreadPool
from twisted.logger import Logger
from twisted.python.failure import Failure
from twisted.python.threadpool import ThreadPool

from heartbeat_tw._daemon.access import Access, isLocal
from heartbeat_tw._daemon.api import API
from heartbeat_tw._daemon.http import HTTPServerFactory
from heartbeat_tw._daemon.lineserver import LineServerFactory
from heartbeat_tw._daemon.options import Options
from heartbeat_tw._daemon.transitions import TransitionLog
from heartbeat_tw._registry.backend import Backend, CannotStart
from heartbeat_tw._registry.core import Registry
from heartbeat_tw._registry.outbox import Outbox
from heartbeat_tw._registry.store import Store
from heartbeat_tw._timer import HashedWheelTimer

TICK = 0.05

_log = Logger(namespace="heartbeat_tw.daemon")


class StartupError(SystemExit, Exception):
    """twistd cleans up after an Exception, and Python ends on a SystemExit with no traceback."""


class Daemon(Service):
    """twistd forks and may change user after making this, so files and threads come later."""

    def __init__(self, options: Options, reactor: Any) -> None:
        self._options = options
        self._reactor = reactor
        self._ports: dict[str, Any] = {}
        self._access = Access(options["token"], options["allow-anonymous"])
        self._timer = HashedWheelTimer(TICK, name="registry", clock=reactor)
        self.registry = Registry(self._timer, options["ttl"], options["retention"])
        self._api = API(self.registry, self._access)
        self._hooks = []
        if options["webhooks"]:
            from heartbeat_tw._daemon.webhooks import Webhook  # treq is slow to import

            urls = dict.fromkeys(options["webhooks"])
            self._hooks = [Webhook(url, n, reactor, self._timer) for n, url in enumerate(urls, 1)]

    def privilegedStartService(self) -> None:
        _raiseFileLimit()
        self._listen("listen", LineServerFactory(self.registry, self._access))
        self._listen("http", HTTPServerFactory(self._timer, self._api.handle))

    def _listen(self, flag: str, factory: "Factory[Any]") -> None:
        """Nothing is accepted until the reactor runs, and by then the registry is loaded."""
        description = self._options[flag].strip()
        results: list[Any] = []
        endpoint = partial(serverFromString, self._reactor, description)
        listening = maybeDeferred(lambda: endpoint().listen(factory)).addBoth(results.append)
        if not results:
            listening.cancel()
            raise StartupError(f"--{flag} needs an endpoint that can listen at once")
        if isinstance(port := results[0], Failure):
            raise StartupError(f"cannot listen: {port.getErrorMessage()} (--{flag} {description})")
        if not (self._access.token or self._access.anonymous or isLocal(port.getHost())):
            raise StartupError(
                f"--{flag} is not on loopback: give --token-file, or else --allow-anonymous"
            )
        if "backlog=" not in description and hasattr(port, "socket"):
            # Twisted's 50 would turn most of a reconnecting fleet away, for seconds.
            port.socket.listen(socket.SOMAXCONN)
        self._ports[flag] = port

    def startService(self) -> None:
        if not self._ports:  # twist skips the privileged step
            self.privilegedStartService()
        super().startService()  # type: ignore[no-untyped-call]
        outbox = Outbox(hook.key for hook in self._hooks)
        backend = self._backend(outbox)
        backend.onStatus = self._api.watchers.statusChanged
        # The registry makes long-lived objects and few cycles: collecting often only costs time.
        gc.set_threshold(50_000, 2, 20)
        try:
            self.registry.start()
        except CannotStart as error:
            raise StartupError(str(error)) from None
        self._transitions = TransitionLog(self.registry.log, self._timer)
        for hook in self._hooks:
            hook.start(outbox)
        _log.info("started with {members} members", members=self.registry.roster.size)

    def _backend(self, outbox: Outbox) -> Backend:
        options = self._options
        if options["zookeeper"]:
            from heartbeat_tw._daemon.probe import Prober
            from heartbeat_tw._registry.cluster.backend import Cluster
            from heartbeat_tw._registry.cluster.link import Link

            link = Link(
                self._reactor,
                options["zookeeper"],
                options["credentials"],
                options["zookeeper-timeout"],
            )
            return Cluster(self.registry, outbox, link, Prober(self._reactor, self._ports["http"]))
        if options["state"] == ":memory:":
            return Backend(self.registry, outbox)
        disk = ThreadPool(0, 1, "state file")  # Webhooks' name look-ups could fill the reactor's.
        disk.start()
        self._reactor.addSystemEventTrigger("during", "shutdown", disk.stop)
        inThread = partial(deferToThreadPool, self._reactor, disk)
        return Store(self.registry, outbox, options["state"], inThread)

    def stopService(self) -> Deferred[Any]:
        super().stopService()  # type: ignore[no-untyped-call]
        for hook in self._hooks:
            hook.stop()
        gc.freeze()  # Exit need not wait for the collector to visit every member.
        closing = [maybeDeferred(port.stopListening) for port in self._ports.values()]
        return gatherResults([*closing, Deferred.fromCoroutine(self.registry.stop())])


def _raiseFileLimit() -> None:
    """The usual soft limit of 1024 is meant for programs that use select."""
    if sys.platform != "win32":
        import resource

        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError):  # macOS calls it unlimited, and refuses that
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
