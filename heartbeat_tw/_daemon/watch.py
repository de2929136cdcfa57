"""
`/v1/events`. A watcher is only a position in the shared log: one that stops reading holds no
events of its own, and is told to start again if the log has moved on when it reads again.
"""

from collections.abc import Iterator

from twisted.internet.interfaces import IPushProducer
from zope.interface import implementer

from heartbeat_tw._connection import TCPKeepalive
from heartbeat_tw._daemon.http import Request
from heartbeat_tw._registry.backend import Unavailable
from heartbeat_tw._registry.core import Registry
from heartbeat_tw._registry.events import StartAgain
from heartbeat_tw._wire.stream import keepAliveFrame, resetFrame, statusFrame

KEEPALIVE = 10
_SLICE = 250

# Keep-alive comments to a host that has vanished would otherwise be retried for a quarter hour.
_GIVE_UP = TCPKeepalive(idle=30, interval=10, probes=3, userTimeout=60)


class Watchers:
    limit = 10_000

    def __init__(self, registry: Registry) -> None:
        self.active: set[_Watcher] = set()
        self._registry = registry
        self._behind: dict[_Watcher, None] = {}
        self._feeding = False
        registry.log.observers.append(lambda: self.wake(self.active))

    def serve(
        self, request: Request, service: str | None, revision: str | None, keepAlive: float
    ) -> None:
        if len(self.active) >= self.limit:
            raise Unavailable(f"the daemon is at its limit of {self.limit} watchers")
        log, kind = self._registry.log, b"text/event-stream; charset=utf-8"
        if request.method == b"HEAD":
            return request.respond(b"", kind)
        try:
            position = log.position(revision) if revision else log.end
        except StartAgain as error:
            return request.respond(resetFrame(str(error)), kind)
        request.begin(kind)
        request.setHeader(b"X-Accel-Buffering", b"no")  # or nginx would hold events back
        _GIVE_UP.apply(request.channel.transport)
        watcher = _Watcher(self, self._registry, request, service, position, keepAlive)
        self.active.add(watcher)
        self.wake({watcher})

    def statusChanged(self) -> None:
        self.wake(self.active)

    def wake(self, watchers: "set[_Watcher]") -> None:
        self._behind.update(dict.fromkeys(watchers))
        if self._behind and not self._feeding:
            self._feeding = True
            self._registry.cooperator.cooperate(self._feed())

    def _feed(self) -> Iterator[None]:
        while self._behind:
            turn, self._behind = self._behind, {}
            for watcher in turn:
                if watcher.sendSome():
                    self._behind[watcher] = None
                yield None
        self._feeding = False


@implementer(IPushProducer)
class _Watcher:
    def __init__(
        self,
        watchers: Watchers,
        registry: Registry,
        request: Request,
        service: str | None,
        position: int,
        keepAlive: float,
    ) -> None:
        self._watchers = watchers
        self._registry = registry
        self._request = request
        self._service = service
        self._position = position
        self._keepAlive = keepAlive
        self._paused = self._outOfDate = False
        request.registerProducer(self, True)
        request.notifyFinish().addBoth(lambda _: self.stopProducing())
        self._sendKeepAlive()

    def _sendKeepAlive(self) -> None:
        self._timer = self._registry.timer.callLater(self._keepAlive, self._sendKeepAlive)
        if not self._paused:
            self._request.write(keepAliveFrame(self._registry.log.revision(self._position)))

    def sendSome(self) -> bool:
        """Returns whether there is more to send now."""
        if self._paused:
            return False
        log, outOfDate = self._registry.log, self._registry.backend.outOfDate
        try:
            frames, self._position = log.frames(self._position, _SLICE, self._service)
        except StartAgain as error:
            self.stopProducing()
            self._request.write(resetFrame(str(error)))
            self._request.unregisterProducer()
            self._request.finish()
            return False
        more = self._position < log.end
        if outOfDate != self._outOfDate and (outOfDate or not more):
            self._outOfDate = outOfDate
            frames += statusFrame(outOfDate)
        if frames:
            self._request.write(frames)
        return more

    def pauseProducing(self) -> None:
        self._paused = True

    def resumeProducing(self) -> None:
        if self in self._watchers.active:
            self._paused = False
            self._watchers.wake({self})

    def stopProducing(self) -> None:
        self._paused = True
        self._watchers.active.discard(self)
        if self._timer.active():
            self._timer.cancel()
