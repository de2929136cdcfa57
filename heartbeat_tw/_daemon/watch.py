"""
`/v1/events`. A watcher is only a position in the shared log: one that stops reading holds no
events of its own, and is told to start again if the log has moved on when it reads again.

Watchers that are up to date are fed together, in rounds: each event is looked at once, and costs
nothing to those who watch another service. Any other watcher catches up alone, in its turn.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from heartbeat_tw._connection import TCPKeepalive
from heartbeat_tw._daemon.http import Request
from heartbeat_tw._daemon.pacing import Turns
from heartbeat_tw._registry.errors import Unavailable
from heartbeat_tw._registry.events import StartAgain
from heartbeat_tw._registry.supervisor import Supervisor
from heartbeat_tw._registry.view import View
from heartbeat_tw._scheduling import Later
from heartbeat_tw._timer import HashedWheelTimer
from heartbeat_tw._wire.stream import keepAliveFrame, resetFrame, statusFrame

KEEPALIVE = 10
MAX_WATCHERS = 10_000
EVENT_STREAM = b"text/event-stream; charset=utf-8"
_EVENTS = 500  # looked at in one step
_BYTES = 16384  # written to a watcher at once, give or take an event
_WRITES = 100  # in one step of a round

# Keep-alive comments to a host that has vanished would otherwise be retried for a quarter hour.
_GIVE_UP = TCPKeepalive(idle=30, interval=10, probes=3, userTimeout=60)


class _Watcher:
    """@ivar position: In the log named `log`. While it is in the rounds, it may be further on."""

    __slots__ = ("keepAlive", "log", "outOfDate", "position", "queued", "request", "service")

    def __init__(
        self, request: Request, service: str | None, log: str, position: int, keepAlive: Later
    ) -> None:
        self.request = request
        self.service = service
        self.log = log
        self.position = position
        self.keepAlive = keepAlive
        self.outOfDate = self.queued = False

    def revision(self) -> str:
        return f"{self.log}-{self.position}"


class Watchers:
    """@ivar _fed: The position that the last whole round reached."""

    def __init__(self, view: View, timer: HashedWheelTimer, supervisor: Supervisor) -> None:
        self.count = 0
        self.limit = MAX_WATCHERS
        self._view = view
        self._log = view.log
        self._timer = timer
        self._turns = Turns(supervisor, "catching watchers up")
        self._feeder = supervisor.worker("feeding watchers", self._feed)
        self._current: dict[str | None, set[_Watcher]] = {}  # in the rounds, by service
        self._fed = view.log.end
        self._status = view.log.name, view.outOfDate
        view.observers.append(self._viewChanged)

    def serve(
        self, request: Request, service: str | None, revision: str | None, keepAlive: float
    ) -> None:
        if self.count >= self.limit:
            raise Unavailable(f"the daemon is at its limit of {self.limit} watchers")
        try:
            position = self._log.position(revision) if revision else self._log.end
        except StartAgain as error:
            return request.respond(self._reset(error), EVENT_STREAM)
        request.begin(EVENT_STREAM, {b"X-Accel-Buffering": b"no"})  # or nginx holds events back
        if request.gone:
            return
        _GIVE_UP.apply(request.channel.transport)
        watcher = _Watcher(request, service, self._log.name, position, Later(self._timer))
        self.count += 1
        request.onResume = partial(self._queue, watcher)
        request.onGone = partial(self._drop, watcher)
        if self._view.outOfDate:
            watcher.outOfDate = True
            request.write(statusFrame(True))
        self._keepAlive(watcher, keepAlive)
        self._queue(watcher)

    def _reset(self, error: StartAgain) -> bytes:
        """With an id, or an EventSource would come back with its old one for ever."""
        return f"id: {self._log.revision(self._log.end)}\n".encode() + resetFrame(str(error))

    def _keepAlive(self, watcher: _Watcher, every: float) -> None:
        watcher.keepAlive.set(every, self._keepAlive, watcher, every)
        if not watcher.request.channel.blocked:
            if watcher in self._current.get(watcher.service, ()):
                watcher.position = max(watcher.position, self._fed)
            watcher.request.write(keepAliveFrame(watcher.revision()))

    def _drop(self, watcher: _Watcher) -> None:
        self.count -= 1
        self._leaveRounds(watcher)
        watcher.keepAlive.cancel()

    def _leaveRounds(self, watcher: _Watcher) -> None:
        group = self._current.get(watcher.service)
        if group and watcher in group:
            watcher.position = max(watcher.position, self._fed)
            group.remove(watcher)
            if not group:
                del self._current[watcher.service]

    def _viewChanged(self) -> None:
        log, status = self._log, (self._log.name, self._view.outOfDate)
        if status != self._status or not log.start <= self._fed <= log.end:
            self._status = status
            for watcher in [each for group in self._current.values() for each in group]:
                self._queue(watcher)
        if not self._current:
            self._fed = log.end
        elif self._fed < log.end:
            self._feeder.wake()

    def _feed(self) -> Iterator[None]:
        while self._current and self._fed < self._log.end:
            yield from self._round()
            yield None

    def _round(self) -> Iterator[None]:
        log, start = self._log, self._fed
        name, events = log.name, log.after(start, _EVENTS)
        frames: defaultdict[str | None, list[bytes]] = defaultdict(list)
        for position, event in enumerate(events, start):
            for service in (None, event.member.service):
                if service in self._current:
                    frames[service].append(log.frame(position))
        end, writes = start + len(events), 0
        for service, theirs in frames.items():
            data = b"".join(theirs)
            for watcher in list(self._current.get(service, ())):
                request = watcher.request
                if watcher.queued or request.gone:  # since the list was made
                    continue
                if watcher.position > start or request.channel.blocked or len(data) > _BYTES:
                    self._queue(watcher)
                else:
                    watcher.position = end
                    request.write(data)
                if (writes := writes + 1) % _WRITES == 0:
                    yield None
                    if (log.name, self._fed) != (name, start):  # The rounds have begun anew.
                        return
        self._fed = end

    def _queue(self, watcher: _Watcher) -> None:
        """Have it catch up alone: soon, or else when it reads again."""
        self._leaveRounds(watcher)
        channel = watcher.request.channel
        if not (watcher.queued or channel.blocked):
            watcher.queued = True
            self._turns.add(partial(self._catchUp, watcher), channel.abort)

    def _catchUp(self, watcher: _Watcher) -> None:
        request, log = watcher.request, self._log
        watcher.queued = False
        if request.gone:
            return
        frames, size = [], 0
        try:
            for event in log.after(log.position(watcher.revision()), _EVENTS):
                watcher.position += 1
                if watcher.service in (None, event.member.service):
                    frames.append(log.frame(watcher.position - 1))
                    if (size := size + len(frames[-1])) >= _BYTES:
                        break
        except StartAgain as error:
            request.write(self._reset(error))
            request.finish()
            return
        more, outOfDate = watcher.position < log.end, self._view.outOfDate
        if outOfDate != watcher.outOfDate and (outOfDate or not more):
            watcher.outOfDate = outOfDate
            frames.append(statusFrame(outOfDate))
        request.write(b"".join(frames))
        if request.gone:
            return
        if more:
            self._queue(watcher)
        else:
            self._current.setdefault(watcher.service, set()).add(watcher)
            if self._fed < log.end:
                self._feeder.wake()
