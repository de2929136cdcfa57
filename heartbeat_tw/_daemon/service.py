"""Puts the daemon together, and starts and stops it in order."""

import gc
from functools import partial
from typing import Any

from twisted.application.service import Service
from twisted.internet.defer import Deferred, gatherResults, maybeDeferred
from twisted.internet.threads import deferToThreadPool
from twisted.logger import Logger
from twisted.python.threadpool import ThreadPool

from heartbeat_tw._daemon.access import Access, Tokens
from heartbeat_tw._daemon.listening import CannotListen, fitFileLimit, isLocal, listen
from heartbeat_tw._daemon.options import Options
from heartbeat_tw._daemon.ports import Ports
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
        self._access = Access(
            Tokens([options["token"]] if options["token"] else []), options["allow-anonymous"]
        )
        self._timer = HashedWheelTimer(TICK, name="registry", clock=reactor)
        self.registry = Registry(self._timer, options["ttl"], options["retention"])
        self._served = Ports(self.registry, self._access)
        self._hooks = []
        if options["webhooks"]:
            from heartbeat_tw._daemon.webhooks import Webhook  # treq is slow to import

            urls = dict.fromkeys(options["webhooks"])
            self._hooks = [Webhook(url, n, reactor, self._timer) for n, url in enumerate(urls, 1)]

    def privilegedStartService(self) -> None:
        fitFileLimit(self._reactor)
        for flag, factory in ("listen", self._served.lines), ("http", self._served.http):
            description = self._options[flag].strip()
            try:
                port = self._ports[flag] = listen(self._reactor, description, factory)
            except CannotListen as error:
                raise StartupError(f"cannot listen: {error} (--{flag} {description})") from None
            if not (self._access.beyondLoopback or isLocal(port)):
                raise StartupError(
                    f"--{flag} is not on loopback: give --token-file, or else --allow-anonymous"
                )

    def startService(self) -> None:
        if not self._ports:  # twist skips the privileged step
            self.privilegedStartService()
        super().startService()  # type: ignore[no-untyped-call]
        outbox = Outbox(hook.key for hook in self._hooks)
        backend = self._backend(outbox)
        backend.onStatus = self._served.watchers.wake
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
