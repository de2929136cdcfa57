"""
A live local view of one service.

The view has one source at a time, and `_revision` is how far that source has brought it. While the
source is lost or is itself out of date, one other daemon at a time is tried. That one becomes the
source only with a whole list in hand, and an out-of-date list never replaces a view.
"""

from collections.abc import Callable, Iterable
from typing import Any

from twisted.application.service import Service
from twisted.internet.defer import Deferred, fail, gatherResults, maybeDeferred, succeed
from twisted.logger import Logger
from twisted.web.iweb import IPolicyForHTTPS

from heartbeat_tw._scheduling import Later, Waiters
from heartbeat_tw._timer import HashedWheelTimer
from heartbeat_tw._wire.record import DOWN, UP
from heartbeat_tw._wire.stream import RESET, STATUS, Frame
from heartbeat_tw._wire.values import parseDuration
from heartbeat_tw.client._arguments import nameFrom, oneOrMore, timerFrom, tokenFrom
from heartbeat_tw.client._errors import NoLiveMember, NotRunning
from heartbeat_tw.client._rota import Daemon, Rota
from heartbeat_tw.client._view import Member, View, memberFrom
from heartbeat_tw.client._visit import BEHIND, Settings, Visit, endpointForURL

_log = Logger(namespace="heartbeat_tw.client")


class Directory(Service):
    """
    Follows one service's members, so that looking them up never touches the network.

        web = Directory(["http://reg1:8741", "http://reg2:8741"], "web")
        web.startService()
        await web.whenReady()
        member = web.pick()

    @param daemons: The URLs of the daemons' HTTP ports, tried in order.
    @param tls: Whom to trust for `https`; by default, the system's authorities.
    @param timeout: The silence after which a daemon is given up. It is asked for a keep-alive
        three times as often.
    @param timer: The wheel to use. Its `clock` is the reactor that makes the connections.
    """

    def __init__(
        self,
        daemons: str | Iterable[str],
        service: str,
        *,
        token: str | None = None,
        tls: IPolicyForHTTPS | None = None,
        timeout: float | str = 6,
        timer: HashedWheelTimer | None = None,
    ) -> None:
        if not (tls is None or IPolicyForHTTPS.providedBy(tls)):
            raise TypeError(f"tls must be such as BrowserLikePolicyForHTTPS(ca), not {tls!r}")
        timer = timerFrom(timer)
        seconds = parseDuration("timeout", str(timeout), least=0.3, most=90)
        self.service = nameFrom("service", service)
        self._settings = Settings(service, tokenFrom(token), seconds, timer)
        urls = oneOrMore("daemons", daemons)
        endpoints = {url: endpointForURL(timer.clock, url, tls) for url in urls}
        self._rota = Rota(f"the Directory of {service!r}", endpoints, timer.monotonic, seconds / 6)
        self._view = View()
        self._origin: Daemon | None = None  # where the view came from
        self._revision: str | None = None
        self._wasBehind = False  # what the origin last said of itself
        self._source: Visit | None = None
        self._candidate: Visit | None = None
        self._visits: set[Visit] = set()  # those two, and any that are still closing
        self._searching = Later(timer)
        self._subscribers: dict[object, Callable[[Member], Any]] = {}
        self._ready: Waiters[None] = Waiters()

    @property
    def ready(self) -> bool:
        """Whether it has had a whole list."""
        return self._origin is not None

    @property
    def outOfDate(self) -> bool:
        """Whether the view may be missing changes."""
        return self._source is None or self._source.behind

    @property
    def problem(self) -> str | None:
        """Why it is out of date, if it is."""
        if not self.outOfDate:
            return None
        if not self.running:
            return "the Directory is not running"
        return self._rota.problems() or "no daemon has answered yet"

    @property
    def daemon(self) -> str | None:
        """The daemon in use, if any."""
        return self._source.daemon.name if self._source else None

    def whenReady(self) -> Deferred[None]:
        """Fires once `ready`. Fails with `Refused`, or with `NotRunning` at a stop."""
        if self.ready:
            return succeed(None)
        refusal = self._rota.refusal()
        return self._ready.add() if refusal is None else fail(refusal)

    def members(self, *states: str) -> tuple[Member, ...]:
        """The members that are up, or in any of `states`, in order of id."""
        return self._view.members(states or (UP,))

    def get(self, id: str) -> Member | None:
        """The member with that id, in whatever state."""
        return self._view.byId.get(id)

    def pick(self) -> Member:
        """The next member that is up, or failing that stale. Raises `NoLiveMember` if none is."""
        member = self._view.pick()
        if member is None:
            message = f"no member of {self.service!r} is up or stale"
            if self.ready:
                message += f"; {self._view.count(DOWN)} are down"
            if problem := self.problem:
                message += f" (the view is {'out of date' if self.ready else 'empty'}: {problem})"
            raise NoLiveMember(message)
        return member

    def subscribe(self, subscriber: Callable[[Member], Any]) -> Callable[[], None]:
        """Call `subscriber(member)` after each change from now on. Returns what undoes that."""
        if not callable(subscriber):
            raise TypeError(f"a subscriber must be callable, not {subscriber!r}")
        self._subscribers[key := object()] = subscriber

        def unsubscribe() -> None:
            self._subscribers.pop(key, None)

        return unsubscribe

    def startService(self) -> None:
        if not self.running:
            Service.startService(self)
            self._search()

    def stopService(self) -> Deferred[Any]:
        """The view stays as it is. Fires when no timer or socket is left."""
        Service.stopService(self)
        self._searching.cancel()
        self._source = self._candidate = None
        stopped = NotRunning("the Directory was stopped")
        closing = [visit.end(stopped) for visit in list(self._visits)]
        self._ready.fail(stopped)
        return gatherResults(closing)

    def _tell(self, members: Iterable[Member]) -> None:
        for member in members:
            for key, subscriber in list(self._subscribers.items()):
                if key in self._subscribers:
                    with _log.failuresHandled("a subscriber failed"):
                        if (result := subscriber(member)) is not None:
                            self._follow(result)

    def _follow(self, result: object) -> None:
        maybeDeferred(lambda: result).addErrback(
            lambda failure: _log.failure("a subscriber failed", failure)
        )

    # Finding a source

    def _search(self) -> None:
        """Try another daemon if, and only if, that could help."""
        source, candidate = self._source, self._candidate
        if not self.running or not self.outOfDate or (source and len(self._rota.daemons) == 1):
            self._searching.cancel()
            self._candidate = None
            if candidate is not None:
                candidate.end(NotRunning("no longer needed"))
        elif candidate is None:
            daemon, delay = self._rota.next(avoid=source.daemon if source else None)
            self._searching.set(delay, lambda: Deferred.fromCoroutine(self._visit(daemon)))

    async def _visit(self, daemon: Daemon) -> None:
        self._candidate = visit = Visit(daemon, self._settings)
        self._visits.add(visit)
        error: Exception = ConnectionError("it ended the event stream")
        try:
            if daemon is self._origin and self._revision is not None:
                visit.behind = self._wasBehind
                await self._watch(visit, self._revision)
            if visit is self._candidate and (daemon is not self._origin or not self._revision):
                await self._start(visit)
        except (ValueError, LookupError, TypeError) as unexpected:
            error = ConnectionError(f"that is not a daemon's answer: {unexpected!r}")
        except Exception as failure:
            error = failure
        if visit in (self._source, self._candidate):
            if visit is self._source:
                self._source = None
            else:
                self._candidate = None
            self._rota.failed(daemon, visit.cause or error)
            self._search()
            if refusal := self._rota.refusal():
                self._ready.fail(refusal)
        await visit.end(error)
        self._visits.discard(visit)

    async def _start(self, visit: Visit) -> None:
        visit.behind = False
        members, revision = await visit.list(evenIfBehind=not self.ready)
        if visit.cause is None:
            self._revision = revision
            self._adopt(visit)
            changes = self._view.replace(members)
            del members  # the watch may last for months
            self._tell(changes)
            del changes
            self._ready.fire(None)
            await self._watch(visit, revision)

    def _adopt(self, visit: Visit) -> None:
        earlier, self._source, self._candidate = self._source, visit, None
        self._origin = visit.daemon
        if earlier is not None:
            earlier.end(NotRunning("replaced"))
        self._setBehind(visit, visit.behind)

    def _setBehind(self, visit: Visit, behind: bool) -> None:
        visit.behind = self._wasBehind = behind
        if behind:
            self._rota.failed(visit.daemon, ConnectionError(BEHIND))
        else:
            self._rota.worked(visit.daemon)
        self._search()

    async def _watch(self, visit: Visit, revision: str) -> None:
        keepAlives, hadStatus = 0, False

        def receive(frame: Frame) -> None:
            nonlocal keepAlives, hadStatus
            if frame.name == RESET:
                self._revision = None
                return
            if visit is not self._source:
                self._adopt(visit)
            if frame.name == STATUS:
                hadStatus = True
                self._setBehind(visit, frame.data["outOfDate"])
            elif frame.data is None:
                # A daemon that is still behind says so at once, and one that is not says nothing.
                keepAlives += 1
                if keepAlives == 2 and visit.behind and not hadStatus:
                    self._setBehind(visit, False)
            elif frame.name is None and self._view.apply(member := memberFrom(frame.data)):
                self._tell((member,))
            self._revision = frame.revision or self._revision

        await visit.watch(revision, receive)
