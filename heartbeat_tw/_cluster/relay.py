"""
This daemon's clients, and their requests on the way to the leader, which may be this daemon.

A leader knows a session only for as long as one link lasts. So each session's acknowledged beats
are kept here, and told to the next as holds: ahead of that session's own requests for the same
member, but behind everyone's other requests, which have clients waiting for them.
"""

from collections import deque
from collections.abc import Iterable
from itertools import count
from math import inf
from typing import Protocol

from heartbeat_tw._cluster.timing import WAIT
from heartbeat_tw._registry.commit import Commit
from heartbeat_tw._registry.requests import Beat, Hold, Leave, Request
from heartbeat_tw._registry.session import Session
from heartbeat_tw._scheduling import Later
from heartbeat_tw._timer import HashedWheelTimer
from heartbeat_tw._wire.record import Change

_HOLDS = 200  # in one turn of the reactor
_URGENT = 3  # seconds; pings for a shorter limit are passed on at once

Key = tuple[str, str]


class Client:
    """@ivar untold: The members whose holds the present leader has yet to be told."""

    __slots__ = ("holds", "number", "pinged", "session", "untold", "urgent")

    def __init__(self, number: int, session: Session) -> None:
        self.number = number
        self.session = session
        self.holds: dict[Key, Change] = {}
        self.untold: dict[Key, Change] = {}
        self.pinged = -inf
        self.urgent = False


class Job(Commit):
    """A request, and its answer."""

    __slots__ = ("client", "request")

    def __init__(self, request: Request, client: Client | None) -> None:
        super().__init__()
        self.request = request
        self.client = client


def finish(jobs: list[Job]) -> None:
    """Each has its `error` set. All are done before any client is woken, to answer in one write."""
    for job in jobs:
        job.done = True
        if job.client and not job.error:
            _remember(job.client, job.request)
    for job in jobs:
        job.finish(job.error)


def refuse(jobs: Iterable[Job], error: Exception) -> None:
    jobs = list(jobs)
    for job in jobs:
        job.error = error
    finish(jobs)


def _remember(client: Client, request: Request) -> None:
    if type(request) is Beat:
        service, id, change = request
        if earlier := client.holds.get((service, id)):
            change = _merged(earlier, change)
        client.holds[service, id] = change
        client.urgent |= (change.stale or change.ttl or inf) < _URGENT
    elif type(request) is Leave:
        client.holds.pop(request[:2], None)


def _merged(earlier: Change, later: Change) -> Change:
    given = {name: value for name, value in later._asdict().items() if value is not None}
    meta = tuple({**dict(earlier.meta), **dict(later.meta)}.items())
    return earlier._replace(**{**given, "meta": meta})


class Upstream(Protocol):
    """The way to the leader's core. Everything arrives there in order."""

    @property
    def full(self) -> bool:
        """No more is to be sent until `Relay.advance` is called."""

    def send(self, job: Job) -> None:
        """Finishes the job, now or later."""

    def ping(self, client: Client) -> None: ...

    def close(self, client: Client) -> None: ...


class Relay:
    def __init__(self, timer: HashedWheelTimer) -> None:
        self.upstream: Upstream | None = None
        self._timer = timer
        self._clients: dict[Session, Client] = {}
        self._numbered: dict[int, Client] = {}
        self._numbers = count(1)
        self._queue: deque[Job | Client] = deque()  # A client stands for its close.
        self._untold: list[Client] = []
        self._pingedSince = -inf
        self._detachedAt = timer.monotonic()
        self._next = Later(timer)

    @property
    def telling(self) -> bool:
        """Whether the leader has yet to hear of some of our members."""
        return bool(self._untold)

    @property
    def overdue(self) -> bool:
        """Whether there has been no leader for longer than a request should wait."""
        return self.upstream is None and self._timer.monotonic() - self._detachedAt > WAIT

    def job(self, request: Request, session: Session | None) -> Job:
        if session is None:
            return Job(request, None)
        if (client := self._clients.get(session)) is None:
            client = self._clients[session] = Client(next(self._numbers), session)
            self._numbered[client.number] = client
        return Job(request, client)

    def submit(self, job: Job) -> None:
        if self.upstream is None or self._queue or self.upstream.full:
            self._queue.append(job)
        else:
            self._send(self.upstream, job)

    def ping(self, session: Session) -> None:
        if client := self._clients.get(session):
            client.pinged = self._timer.monotonic()
            if self.upstream:
                self.upstream.ping(client)

    def close(self, session: Session) -> None:
        if client := self._clients.pop(session, None):
            del self._numbered[client.number]
            if self.upstream:
                self._queue.append(client)
                self._next.soon(self.advance)

    def hangUp(self, number: int) -> None:
        if client := self._numbered.get(number):
            client.holds.clear()
            client.session.hangUp()

    def turnAway(self) -> None:
        """Close every session without telling the leader, which would make its members stale."""
        clients, self._clients, self._numbered = self._clients, {}, {}
        self._untold.clear()
        for session in clients:
            session.hangUp()

    def attach(self, upstream: Upstream, pingedSince: float) -> None:
        """Pings after `pingedSince` may not have reached any leader."""
        self.upstream, self._pingedSince = upstream, pingedSince
        self._untold = [client for client in self._clients.values() if client.holds]
        for client in self._untold:
            client.untold = dict(client.holds)
        self.advance()

    def detach(self, unsent: Iterable[Job] = ()) -> None:
        """`unsent` are jobs that the leader is known to have done nothing about."""
        self.upstream, self._detachedAt = None, self._timer.monotonic()
        self._queue = deque([*unsent, *(item for item in self._queue if isinstance(item, Job))])
        self._untold.clear()
        self._next.cancel()

    def takeWaiting(self) -> list[Job]:
        jobs = [item for item in self._queue if isinstance(item, Job)]
        self._queue = deque(item for item in self._queue if not isinstance(item, Job))
        return jobs

    def advance(self) -> None:
        for _ in range(_HOLDS):
            upstream = self.upstream
            if upstream is None or upstream.full:
                return
            if self._queue:
                item = self._queue.popleft()
                if isinstance(item, Job):
                    self._send(upstream, item)
                else:
                    while item.untold:
                        self._tell(upstream, item, *item.untold.popitem())
                    upstream.close(item)
            elif not self._untold:
                return
            elif (client := self._untold[-1]).untold:
                self._tell(upstream, client, *client.untold.popitem())
            else:
                self._untold.pop()
        self._next.soon(self.advance)

    def _send(self, upstream: Upstream, job: Job) -> None:
        client, request = job.client, job.request
        if client and isinstance(request, Beat | Leave):
            key = (request.service, request.id)
            if client.untold and (change := client.untold.pop(key, None)):
                self._tell(upstream, client, key, change)
            if type(request) is Leave:  # It may be stored, and the answer be lost.
                client.holds.pop(key, None)
        upstream.send(job)

    def _tell(self, upstream: Upstream, client: Client, key: Key, change: Change) -> None:
        upstream.send(Job(Hold(*key, change), client))
        if not client.untold and client.pinged > self._pingedSince:
            upstream.ping(client)
