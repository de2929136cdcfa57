"""
Lists members once, then follows their changes through any failure of the daemons.

Changes come from one source at a time, and `_revision` is how far they have been passed on. While
the source is lost or out of date, one candidate at a time is tried, on a connection of its own: a
URL may be a balancer's, so even the source's URL can lead somewhere better. A candidate resumes
from the revision, and lists again only if it cannot. An out-of-date list never replaces one.
"""

from collections.abc import Callable, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

from twisted.internet.defer import Deferred, fail, gatherResults, succeed

from heartbeat_tw._scheduling import Later, Waiters, backoff
from heartbeat_tw._timer import HashedWheelTimer
from heartbeat_tw._wire.stream import RESET, STATUS, Frame
from heartbeat_tw.client._api import APIClient, APITarget, Fields, explain
from heartbeat_tw.client._errors import NotRunning
from heartbeat_tw.client._failover import Failover, KnownDaemon

T = TypeVar("T")

_OUT_OF_DATE = "its own view is out of date"


class _Reset(ConnectionError):
    """The daemon cannot go on from our revision."""


class _Attempt(NamedTuple):
    daemon: KnownDaemon
    api: APIClient


class ListWatch(Generic[T]):
    """
    @param service: None for every service.
    @param parse: Makes a `T` of a member's fields, from a list or an event.
    @param listed: Is given each whole list.
    @param changed: Is given each change.
    @ivar ready: Whether there has been a whole list.
    """

    def __init__(
        self,
        name: str,
        daemons: Mapping[str, APITarget],
        service: str | None,
        timer: HashedWheelTimer,
        timeout: float,
        parse: Callable[[Fields], T],
        listed: Callable[[list[T]], None],
        changed: Callable[[T], None],
    ) -> None:
        self.ready = False
        self._service = service
        self._timer = timer
        self._timeout = timeout
        self._parse = parse
        self._listed = listed
        self._changed = changed
        self._failover = Failover(name, daemons, timer.monotonic, timeout / 6)
        self._running = False
        self._revision: str | None = None
        self._wasReset = False  # some daemon could not resume from the revision
        self._source: _Attempt | None = None
        self._sourceOutOfDate = False
        self._candidate: _Attempt | None = None
        self._candidates = 0  # tried since the source fell out of date
        self._open: set[APIClient] = set()  # of those two, and of any that are still closing
        self._searching = Later(timer)
        self._whenReady: Waiters[None] = Waiters()

    @property
    def outOfDate(self) -> bool:
        return self._source is None or self._sourceOutOfDate

    @property
    def daemon(self) -> str | None:
        return self._source.daemon.name if self._source else None

    def problems(self) -> str:
        return self._failover.problems() or "no daemon has answered yet"

    def whenReady(self) -> Deferred[None]:
        if self.ready:
            return succeed(None)
        refusal = self._failover.refusal()
        return self._whenReady.add() if refusal is None else fail(refusal)

    def start(self) -> None:
        self._running = True
        self._search()

    def stop(self, cause: NotRunning) -> Deferred[Any]:
        """Fires when no timer or socket is left."""
        self._running = False
        self._searching.cancel()
        self._source = self._candidate = None
        closing = [api.close(cause) for api in list(self._open)]
        self._whenReady.fail(cause)
        return gatherResults(closing)

    def _search(self) -> None:
        """Have a candidate if, and only if, that could help."""
        if not (self._running and self.outOfDate):
            self._searching.cancel()
            candidate, self._candidate, self._candidates = self._candidate, None, 0
            self._wasReset = False
            if candidate is not None:
                candidate.api.close()
        elif self._candidate is None:
            daemon, delay = self._failover.next()
            if self._source is not None:  # every daemon may be out of date, and for long
                self._candidates += 1
                delay = max(delay, backoff(self._candidates, self._timeout))
            self._searching.set(delay, self._begin, daemon)

    def _begin(self, daemon: KnownDaemon) -> None:
        self._candidate = _Attempt(daemon, APIClient(daemon.target, self._timer, self._timeout))
        revision = None if self._wasReset else self._revision
        Deferred.fromCoroutine(self._run(self._candidate, revision))

    async def _run(self, attempt: _Attempt, revision: str | None) -> None:
        daemon, api = attempt
        self._open.add(api)
        error: Exception = ConnectionError("it ended the event stream")
        try:
            if self._source or (revision is None and daemon.problem == _OUT_OF_DATE):
                # Before anything large is asked for, a short list says if it is worth having.
                self._checkPage(await api.sample(self._service))
            revision = revision or await self._list(attempt)
            await api.watch(self._service, revision, lambda frame: self._receive(attempt, frame))
        except Exception as failure:
            error = explain(failure)
        self._ended(attempt, api.closedBy or error)
        await api.close()
        self._open.discard(api)

    def _checkPage(self, page: Fields) -> bool:
        """Whether it is out of date. Raises if that makes it useless."""
        if page["outOfDate"] and self.ready:
            raise ConnectionError(_OUT_OF_DATE)
        return bool(page["outOfDate"])

    async def _list(self, attempt: _Attempt) -> str:
        members: list[T] = []
        revision, outOfDate = "", False
        async for page in attempt.api.memberPages(self._service):
            outOfDate |= self._checkPage(page)
            revision = revision or page["revision"]
            members += map(self._parse, page["members"])
        if attempt is self._candidate:
            self._revision, self.ready = revision, True
            self._adopt(attempt, outOfDate)
            self._listed(members)
            self._whenReady.fire(None)
        return revision

    def _receive(self, attempt: _Attempt, frame: Frame) -> None:
        if frame.name == RESET:
            attempt.api.close(_Reset(frame.data.get("reason", RESET)))
            return
        outOfDate = frame.name == STATUS and frame.data["outOfDate"]
        if attempt is self._candidate:
            self._adopt(attempt, outOfDate)
        elif frame.name == STATUS:
            self._setOutOfDate(attempt.daemon, outOfDate)
        if frame.name is None and frame.data is not None:
            self._changed(self._parse(frame.data))
        self._revision = frame.revision or self._revision

    def _adopt(self, attempt: _Attempt, outOfDate: bool) -> None:
        earlier, self._source, self._candidate = self._source, attempt, None
        if earlier is not None:
            earlier.api.close()
        self._setOutOfDate(attempt.daemon, outOfDate)

    def _setOutOfDate(self, daemon: KnownDaemon, outOfDate: bool) -> None:
        self._sourceOutOfDate = outOfDate
        if outOfDate:
            self._failover.failed(daemon, ConnectionError(_OUT_OF_DATE))
        else:
            self._failover.worked(daemon)
        self._search()

    def _ended(self, attempt: _Attempt, error: Exception) -> None:
        if attempt is not self._source and attempt is not self._candidate:
            return
        self._wasReset |= isinstance(error, _Reset)
        if attempt is self._source:
            self._source = None
        elif isinstance(error, _Reset):
            return self._begin(attempt.daemon)
        else:
            self._candidate = None
        self._failover.failed(attempt.daemon, error)
        self._search()
        if refusal := self._failover.refusal():
            self._whenReady.fail(refusal)
