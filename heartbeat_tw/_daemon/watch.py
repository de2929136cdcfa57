"""
`/v1/events`. A watcher is only a position in the shared log: one that stops reading holds no
events of its own, and is told to start again if the log has moved on when it reads again.

Watchers that are up to date are fed together, in rounds: each event is looked at once, and costs
nothing to those who watch another service. Any other watcher catches up alone, in its turn.
"""

from collections import defaultdict
from collections.abc import Iterator

from heartbeat_tw._connection import TCPKeepalive
from heartbeat_tw._daemon.http import Request
from heartbeat_tw._daemon.pacing import Turns
from heartbeat_tw._registry.backend import Unavailable
from heartbeat_tw._registry.core import Registry
from heartbeat_tw._registry.events import StartAgain
from heartbeat_tw._wire.stream import keepAliveFrame, resetFrame, statusFrame

KEEPALIVE = 10
EVENT_STREAM = b"text/event-stream; charset=utf-8"
_EVENTS = 500  # looked at in one step
_BYTES = 16384  # written to a watcher at once, give or take an event
_WRITES = 100  # in one step of a round

# Keep-alive comments to a host that has vanished would otherwise be retried for a quarter hour.
_GIVE_UP = TCPKeepalive(idle=30, interval=10, probes=3, userTimeout=60)


class _Watcher:
    """@ivar position: It has been sent every event before this, and perhaps more if it is current."""

    __slots__ = ("keepAlive", "outOfDate", "position", "queued", "request", "service")

    def __init__(self, request: Request, service: str | None, position: int) -> None:
        self.request = request
        self.service = service
        self.position = position
        self.outOfDate: bool | None = None
        self.queued = False


class Watchers:
    limit = 10_000

    def __init__(self, registry: Registry) -> None:
        self.active: set[_Watcher] = set()
        self._registry = registry
        self._log = registry.log
        self._turns = Turns(registry.cooperator)
        self._current: dict[str | None, set[_Watcher]] = {}  # by the service that they watch
        self._fed = 0  # the position that the last whole round reached
        self._outOfDate = False
        self._feeding = False
        registry.log.observers.append(self.wake)

    def serve(
        self, request: Request, service: str | None, revision: str | None, keepAlive: float
    ) -> None:
        if len(self.active) >= self.limit:
            raise Unavailable(f"the daemon is at its limit of {self.limit} watchers")
        try:
            position = self._log.position(revision) if revision else self._log.end
        except StartAgain as error:
            return request.respond(self._reset(error), EVENT_STREAM)
        request.begin(EVENT_STREAM, {b"X-Accel-Buffering": b"no"})  # or nginx holds events back
        if request.gone:
            return
        _GIVE_UP.apply(request.channel.transport)
        watcher = _Watcher(request, service, position)
        self.active.add(watcher)
        request.onResume = lambda: self._queue(watcher)
        request.onGone = lambda: self._drop(watcher)
        self._keepAlive(watcher, keepAlive)
        self._queue(watcher)

    def _reset(self, error: StartAgain) -> bytes:
        revision = self._log.revision(self._log.end)
        return f"id: {revision}\n".encode() + resetFrame(str(error))

    def _keepAlive(self, watcher: _Watcher, every: float) -> None:
        watcher.keepAlive = self._registry.timer.callLater(every, self._keepAlive, watcher, every)
        if not watcher.request.channel.blocked:
            if watcher in self._current.get(watcher.service, ()):
                watcher.position = max(watcher.position, self._fed)
            watcher.request.write(keepAliveFrame(self._log.revision(watcher.position)))

    def _drop(self, watcher: _Watcher) -> None:
        self.active.remove(watcher)
        self._leaveRounds(watcher)
        watcher.keepAlive.cancel()

    def _leaveRounds(self, watcher: _Watcher) -> None:
        if watcher in (group := self._current.get(watcher.service, set())):
            watcher.position = max(watcher.position, self._fed)
            group.remove(watcher)
            if not group:
                del self._current[watcher.service]

    def wake(self) -> None:
        if not self._feeding:
            self._feeding = True
            self._registry.cooperator.cooperate(self._feed())

    def _feed(self) -> Iterator[None]:
        log = self._log
        while self._current:
            outOfDate = self._registry.backend.outOfDate
            if outOfDate != self._outOfDate or self._fed < log.start:
                self._outOfDate = outOfDate
                for watcher in [each for group in self._current.values() for each in group]:
                    self._queue(watcher)
            elif self._fed < log.end:
                yield from self._round()
            else:
                break
        self._fed, self._feeding = log.end, False

    def _round(self) -> Iterator[None]:
        start = end = self._fed
        frames: defaultdict[str | None, list[bytes]] = defaultdict(list)
        for end, event in enumerate(self._log.after(start, _EVENTS), start + 1):
            for service in (None, event.service):
                if service in self._current:
                    frames[service].append(self._log.frames(end - 1, 1, None)[0])
        writes = 0
        for service, theirs in frames.items():
            data = b"".join(theirs)
            for watcher in list(self._current.get(service, ())):
                if watcher.queued or watcher.request.gone:  # since the list was made
                    continue
                if (
                    watcher.position > start
                    or watcher.request.channel.blocked
                    or len(data) > _BYTES
                ):
                    self._queue(watcher)
                else:
                    watcher.position = end
                    watcher.request.write(data)
                if (writes := writes + 1) % _WRITES == 0:
                    yield None
        self._fed = end
        yield None

    def _queue(self, watcher: _Watcher) -> None:
        """Have it catch up alone: soon, or else when it reads again."""
        self._leaveRounds(watcher)
        if not (watcher.queued or watcher.request.channel.blocked):
            watcher.queued = True
            self._turns.add(lambda: self._catchUp(watcher))

    def _catchUp(self, watcher: _Watcher) -> None:
        request, log = watcher.request, self._log
        watcher.queued = False
        if request.gone:
            return
        frames, size = [], 0
        try:
            for event in log.after(watcher.position, _EVENTS):
                watcher.position += 1
                if watcher.service in (None, event.service):
                    frames.append(log.frames(watcher.position - 1, 1, None)[0])
                    if (size := size + len(frames[-1])) >= _BYTES:
                        break
        except StartAgain as error:
            request.write(self._reset(error))
            request.finish()
            return
        more, outOfDate = watcher.position < log.end, self._registry.backend.outOfDate
        if outOfDate != bool(watcher.outOfDate) and (outOfDate or not more):
            watcher.outOfDate = outOfDate
            frames.append(statusFrame(outOfDate))
        request.write(b"".join(frames))
        if more:
            self._queue(watcher)
        else:
            if not self._current and not self._feeding:
                self._fed, self._outOfDate = log.end, outOfDate
            self._current.setdefault(watcher.service, set()).add(watcher)
