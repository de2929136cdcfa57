"""
The only code that touches kazoo's client.

Even kazoo's asynchronous calls can block, so they are made on a worker thread. What comes back,
on kazoo's own threads, is handed to the reactor untouched.
"""

import logging
from collections.abc import Callable, Coroutine
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from typing import Any

from kazoo.client import KazooClient, KazooState
from kazoo.exceptions import ConnectionLoss, RolledBackError, SessionExpiredError
from twisted.internet.defer import Deferred, succeed
from twisted.internet.interfaces import IDelayedCall
from twisted.python.failure import Failure

from heartbeat_tw._registry.cluster.settings import Credentials, Ensemble

_QUIET = logging.Logger("kazoo", logging.CRITICAL)  # It would report every retry.
_RETRY = {"max_tries": -1, "delay": 0.1, "max_delay": 0.5}
_AFTER_FAILURE = 1.0


class _Client:
    """A KazooClient, and the thread that calls it."""

    def __init__(self, kazoo: KazooClient) -> None:
        self.kazoo = kazoo
        self.jobs: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self.jobs.put(kazoo.start_async)
        Thread(target=self._work, name="heartbeat_tw zookeeper", daemon=True).start()

    def _work(self) -> None:
        while job := self.jobs.get():
            with suppress(Exception):  # A client that cannot start or stop gets replaced.
                job()

    def close(self, then: Callable[[], object] = lambda: None) -> None:
        for job in (self.kazoo.stop, self.kazoo.close, then, None):
            self.jobs.put(job)


class Spell:
    """
    An unbroken spell of being connected. kazoo drops its watches when one ends, so everything is
    read afresh in the next, and nothing that was begun in this one is heard from again.
    """

    def __init__(
        self, reactor: Any, client: _Client, root: str, failed: Callable[[Failure], None]
    ) -> None:
        self.open = True
        self.root = root
        self.waiting = 0  # requests that have no answer yet
        self.ignored = 0  # for the owner to count up, and reset by each answer
        self._reactor = reactor
        self._client = client
        self._failed = failed

    def run(self, work: Coroutine[Any, Any, None]) -> None:
        """If `work` fails, so does the spell."""
        Deferred.fromCoroutine(work).addErrback(lambda f: self._failed(f) if self.open else None)

    def call(self, request: Callable[[KazooClient], Any]) -> Deferred[Any]:
        """The outcome of `request`, which starts one of kazoo's asynchronous operations."""
        outcome: Deferred[Any] = Deferred()

        def deliver(value: object, error: Exception | None) -> None:
            if self.open and not outcome.called:
                self.waiting, self.ignored = self.waiting - 1, 0
                outcome.errback(error) if error else outcome.callback(value)

        def job() -> None:
            try:
                request(self._client.kazoo).rawlink(
                    lambda done: self._reactor.callFromThread(deliver, done.value, done.exception)
                )
            except Exception as error:
                self._reactor.callFromThread(deliver, None, error)

        self.waiting += 1
        self._client.jobs.put(job)
        return outcome

    def get(self, path: str, watch: object = None) -> Deferred[Any]:
        return self.call(lambda kazoo: kazoo.get_async(path, watch))

    def children(self, path: str, watch: object) -> Deferred[list[str]]:
        return self.call(lambda kazoo: kazoo.get_children_async(path, watch))

    def watch(self, changed: Callable[[], object]) -> Callable[[object], None]:
        """A watch for kazoo that calls `changed` on the reactor's thread."""
        return lambda event: self._reactor.callFromThread(lambda: self.open and changed())

    async def transact(self, fill: Callable[[Any], object]) -> Any:
        def request(kazoo: KazooClient) -> Any:
            transaction = kazoo.transaction()
            fill(transaction)
            return transaction.commit_async()

        results = await self.call(request)
        for result in results:  # kazoo returns the errors, with the cause among the casualties.
            if isinstance(result, Exception) and not isinstance(result, RolledBackError):
                raise result
        return results

    def repeating(self, work: Callable[[], Coroutine[Any, Any, None]]) -> Callable[[], None]:
        """A trigger for `work`. Pulled while that is running, it has it run once more."""
        pulls = 0

        async def loop() -> None:
            nonlocal pulls
            while seen := pulls:
                await work()
                pulls -= seen

        def trigger() -> None:
            nonlocal pulls
            pulls += 1
            if pulls == 1:
                self.run(loop())

        return trigger


class Link:
    """Keeps trying to be connected, and says when each spell begins and why it ends."""

    def __init__(
        self, reactor: Any, ensemble: Ensemble, credentials: Credentials, timeout: float
    ) -> None:
        self.timeout = timeout
        self._reactor = reactor
        self._ensemble = ensemble
        self._credentials = credentials
        self._client: _Client | None = None
        self._spell: Spell | None = None
        self._next: IDelayedCall | None = None

    def start(
        self, began: Callable[[Spell], None], ended: Callable[[Failure | None], None]
    ) -> None:
        self._began, self._ended = began, ended
        self._replaceClient()

    def stop(self) -> Deferred[None]:
        """Close the session, so that the others need not wait for it to expire."""
        client, connected = self._client, self._spell is not None
        self._end(None)
        self._plan(0, None)
        self._client = None
        if client is None:
            return succeed(None)
        closed: Deferred[None] = Deferred()
        client.close(lambda: self._reactor.callFromThread(closed.callback, None))
        return closed.addTimeout(1 if connected else 0, self._reactor).addErrback(lambda _: None)

    def _replaceClient(self) -> None:
        """A client never recovers from refused credentials, or from an ensemble that was reset."""
        if self._client:
            self._client.close()
        self._plan(2 * self.timeout, self._replaceClient)
        kazoo = KazooClient(
            self._ensemble.hosts,
            self.timeout,
            default_acl=list(self._credentials.acl) or None,
            auth_data=list(self._credentials.auth),
            connection_retry=_RETRY,
            logger=_QUIET,
        )
        kazoo.add_listener(lambda state: self._reactor.callFromThread(self._changed, kazoo, state))
        self._client = _Client(kazoo)

    def _changed(self, kazoo: KazooClient, state: str) -> None:
        if self._client is None or kazoo is not self._client.kazoo:
            return
        self._end(None)
        if state == KazooState.CONNECTED:
            self._begin()
        else:
            self._plan(2 * self.timeout, self._replaceClient)

    def _begin(self) -> None:
        assert self._client is not None
        self._plan(0, None)
        self._spell = Spell(self._reactor, self._client, self._ensemble.path, self._failed)
        self._began(self._spell)

    def _failed(self, failure: Failure) -> None:
        self._end(None if failure.check(ConnectionLoss, SessionExpiredError) else failure)
        connected = self._client is not None and self._client.kazoo.connected
        self._plan(_AFTER_FAILURE, self._begin if connected else self._replaceClient)

    def _end(self, failure: Failure | None) -> None:
        spell, self._spell = self._spell, None
        if spell:
            spell.open = False
            self._ended(failure)

    def _plan(self, delay: float, step: Callable[[], None] | None) -> None:
        if self._next and self._next.active():
            self._next.cancel()
        self._next = self._reactor.callLater(delay, step) if step else None
