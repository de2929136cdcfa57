"""
Keeps members registered.

Every change ends in `_step`, on the reactor's next turn, which brings the connection in line with
what is wanted. So changes made together travel together, and `ClientService` is never re-entered.

The timing, in parts of `ttl`: a ping each third, a sixth for its answer, and up to a sixth before
the next daemon is tried. A frozen daemon is thus replaced with a third to spare.
"""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import islice
from typing import Any

from twisted.application.internet import ClientService
from twisted.application.service import Service
from twisted.internet.defer import Deferred, fail, maybeDeferred, succeed
from twisted.internet.interfaces import IStreamClientEndpoint
from twisted.logger import Logger, LogLevel
from twisted.python.failure import Failure
from zope.interface import implementer

from heartbeat_tw._scheduling import Later, Waiters
from heartbeat_tw._timer import HashedWheelTimer
from heartbeat_tw._wire.record import DEFAULT_TTL, NO_META, Record, parseChange
from heartbeat_tw.client._announcements import Announcement, Announcements, Key
from heartbeat_tw.client._arguments import endpointsFrom, timerFrom, tokenFrom
from heartbeat_tw.client._connections import Building, within
from heartbeat_tw.client._errors import NotRunning, Refused
from heartbeat_tw.client._health import Health
from heartbeat_tw.client._rota import Rota, afterRefusal, backoff
from heartbeat_tw.client._session import AnswerWithin, Session

BATCH = 2000  # requests in flight, which a ping may have to wait behind
FAREWELL = 2  # seconds for which a stop waits on daemons that take no `bye`

_log = Logger(namespace="heartbeat_tw.client")


@implementer(IStreamClientEndpoint)
class _AnyDaemon:
    def __init__(self, connect: Callable[[Any], Deferred[Any]]) -> None:
        self._connect = connect

    def connect(self, protocolFactory: Any) -> Deferred[Any]:
        return self._connect(protocolFactory)


class _QuietClientService(ClientService):
    """The rota logs each new cause, which says more than a line for every retry."""

    _log = Logger(observer=lambda event: None)  # type: ignore[arg-type]


class Announcer(Service):
    """
    Keeps one member, or many over one connection, registered for as long as it runs.

        announcer = Announcer(["tcp:reg1:8740", "tcp:reg2:8740"], "web", "web-1", address="web1:80")
        announcer.setServiceParent(application)

    @param daemons: The daemons' line ports, as client endpoints or their strings, tried in order.
    @param ttl: The silence after which its members are down: seconds, or text such as "5m".
    @param stale: The silence after which they are stale.
    @param healthy: Asked before announcing and then each ping interval; may be `async def`. While
        it gives a false answer, fails or hangs, the members are stale, and down after `ttl`.
    @param timer: The wheel to use. Its `clock` is the reactor that makes the connections.
    """

    def __init__(
        self,
        daemons: Any,
        service: str | None = None,
        id: str | None = None,
        address: str | None = None,
        ttl: float | str = DEFAULT_TTL,
        *,
        stale: float | str | None = None,
        meta: Mapping[str, str] | None = None,
        token: str | None = None,
        healthy: Callable[[], Any] | None = None,
        timer: HashedWheelTimer | None = None,
    ) -> None:
        self._timer = timer = timerFrom(timer)
        self._token = tokenFrom(token)
        endpoints = endpointsFrom(timer.clock, "daemons", daemons)
        times = parseChange([("ttl", ttl), ("stale", stale)])
        record = times.appliedTo(Record(None, NO_META, DEFAULT_TTL, None))

        limit = record.stale or record.ttl
        self._interval = limit / 3
        # Giving up on the only daemon gains little, so that one gets longer to answer.
        patience = max(limit / 6, 0.5) if len(endpoints) > 1 else self._interval
        self._patience = min(patience, self._interval, 10)
        self._longest = min(limit / 6, 5)

        self._rota = Rota("the Announcer", endpoints, timer.monotonic, self._longest)
        self._daemon = self._rota.daemons[0]
        self._client = _QuietClientService(
            _AnyDaemon(self._connect), Building(self._build), self._retryDelay, timer
        )
        self._health = Health(healthy, self._interval, timer, self._changed)
        self._book = Announcements(record.ttl, record.stale)
        self._session: Session | None = None
        self._stepping, self._farewell = Later(timer), Later(timer)
        self._retries: dict[Key, Later] = {}
        self._trouble: Exception | None = None  # a `try again` among the latest replies
        self._moves = 0  # made because of that, since everything was last registered
        self._complaint: str | None = None
        self._registered: Waiters[None] = Waiters()
        self._stopped: Waiters[None] = Waiters()
        if (service, id, address, meta) != (None,) * 4:
            self.add(service, id, address, meta=meta)  # type: ignore[arg-type]

    def add(
        self,
        service: str,
        id: str,
        address: str | None = None,
        *,
        meta: Mapping[str, str] | None = None,
    ) -> None:
        """Announce another member, or replace what is said of one."""
        self._book.add(service, id, address, meta or {})
        self._changed()

    def remove(self, service: str, id: str) -> None:
        """Have a member leave. Does nothing if there is no such member."""
        self._book.remove((service, id))
        self._changed()

    @property
    def registered(self) -> bool:
        """Whether a daemon is connected and has taken every member and every change."""
        return self._vouching() and not self._book.untaken

    @property
    def daemon(self) -> str | None:
        """The daemon in use, if any."""
        return self._daemon.name if self._session and self._daemon.working else None

    def whenRegistered(self) -> Deferred[None]:
        """Fires once `registered`. Fails with `Refused`, or with `NotRunning` at a stop."""
        if self.registered:
            return succeed(None)
        refusal = self._rota.refusal()
        return self._registered.add() if refusal is None else fail(refusal)

    def startService(self) -> None:
        if not self.running:
            Service.startService(self)
            self._farewell.cancel()
            self._book.resume()
            self._health.start()
            self._changed()
            self._stopped.fire(None)

    def stopService(self) -> Deferred[None]:
        """Leave, and close. Fires when no timer or socket is left."""
        if self.running:
            Service.stopService(self)
            self._health.stop()
            self._book.suspend()
            self._farewell.set(FAREWELL, self._leaveUnheard)
            self._stepping.set(0, self._hurry)
        elif not self._stopped:
            return succeed(None)
        stopped = self._stopped.add()
        self._registered.fail(NotRunning("the Announcer was stopped"))
        return stopped

    def _hurry(self) -> None:
        """Find a daemon that takes the leave, within `FAREWELL`."""
        if self._session is None:
            self._client.stopService()  # which ends its wait
        elif len(self._rota.daemons) > 1:
            self._session.failureDetector = AnswerWithin(min(self._patience, FAREWELL / 2))
        self._step()

    def _leaveUnheard(self) -> None:
        _log.warn(
            "no daemon took the leave of {count} members, which will go down",
            count=len(self._book.leaving),
        )
        self._book.abandon()
        self._step()

    def _vouching(self) -> bool:
        return bool(self.running and self._health.well)

    def _changed(self) -> None:
        if self.running:
            self._stepping.soon(self._step)

    def _step(self) -> None:
        self._stepping.cancel()
        book, session, vouching = self._book, self._session, self._vouching()
        wanted = bool(book.leaving or (vouching and book.latest))
        # A ping vouches for every member that its connection has announced.
        if session is not None and (not wanted or (session.vouches and self._health.well is False)):
            self._drop()
            session.end()
        elif session is not None and not session.busy:
            keys = book.unsent if vouching else (k for k in book.unsent if k in book.leaving)
            if batch := book.send(list(islice(keys, BATCH))):
                session.vouches |= vouching
                session.request((each.line, partial(self._answered, each)) for each in batch)

        if wanted and not self._client.running:
            self._client.startService()
        elif not wanted:
            self._farewell.cancel()
            closing = self._client.stopService()
            if not self.running:
                closing.addCallback(self._stopped.fire)
        if self.registered:
            self._moves, self._complaint = 0, None
            self._registered.fire(None)
        elif refusal := self._rota.refusal():
            self._registered.fail(refusal)

    # The connection

    def _retryDelay(self, attempt: int) -> float:
        self._daemon, delay = self._rota.next()
        return delay if self.running else min(delay, FAREWELL / 10)

    def _connect(self, factory: Any) -> Deferred[Any]:
        def failed(failure: Failure) -> Failure:
            if self._client.running:
                self._failed(failure.value or ConnectionError())
            return failure

        connecting = maybeDeferred(self._daemon.endpoint.connect, factory)
        return within(self._patience, self._timer, connecting).addErrback(failed)

    def _build(self, addr: object) -> Session:
        self._session = session = Session(self._token, self._caughtUp, self._failed)
        session.idleTimer = self._timer
        session.pingInterval = self._interval
        session.failureDetector = AnswerWithin(self._patience)
        return session

    def _drop(self) -> None:
        self._session = self._trouble = None
        self._book.startAgain()
        while self._retries:
            self._retries.popitem()[1].cancel()

    def _failed(self, error: BaseException) -> None:
        if self._session is not None:
            self._drop()
        self._rota.failed(self._daemon, error)
        self._stepping.soon(self._step)

    # Replies

    def _answered(self, announcement: Announcement, error: Exception | None) -> None:
        if not self._book.current(announcement):
            return
        if error is None or (announcement.leaving and isinstance(error, Refused)):
            self._book.taken(announcement)
            if not self.running:
                self._farewell.set(FAREWELL, self._leaveUnheard)
            return
        announcement.failures += 1
        if isinstance(error, Refused):
            wait, level = afterRefusal(announcement.failures), LogLevel.error
        else:
            wait, level = backoff(announcement.failures, self._longest), LogLevel.warn
            self._trouble = error
        key = announcement.key
        self._retries.setdefault(key, Later(self._timer)).set(wait, self._retry, key)
        if str(error) != self._complaint:
            self._complaint = str(error)
            _log.emit(
                level,
                "{daemon} did not take {member}: {problem}",
                daemon=self._daemon.name,
                member=key,
                problem=self._complaint,
            )
        if isinstance(error, Refused):
            self._registered.fail(Refused(f"{self._daemon.name} refused {key}: {error}"))

    def _retry(self, key: Key) -> None:
        del self._retries[key]
        if key in self._book.untaken:
            self._book.unsent[key] = None
            self._stepping.soon(self._step)

    def _caughtUp(self) -> None:
        trouble, self._trouble = self._trouble, None
        others, anyTaken = len(self._rota.daemons) - 1, self._book.anyTaken()
        # A move makes the members that were taken stale for a moment, so it is made once for
        # each daemon. After that, those that were not taken are tried again where they are.
        if trouble and self._session and others and (self._moves < others or not anyTaken):
            self._moves += 1
            self._daemon.working = False  # no crowd has lost it, so there is no need to wait
            self._session.end(trouble)
        elif anyTaken:
            self._rota.worked(self._daemon)
        self._stepping.soon(self._step)
