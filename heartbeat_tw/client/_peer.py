"""One peer of a PeerPool: connecting, hearing from it, losing it, and waiting to try again."""

from collections.abc import Callable
from math import inf
from typing import Any, NamedTuple

from twisted.internet.defer import Deferred
from twisted.logger import Logger
from twisted.python.failure import Failure

from heartbeat_tw._connection import HeartbeatProtocol
from heartbeat_tw._scheduling import Later
from heartbeat_tw._timer import HashedWheelTimer
from heartbeat_tw.client._connections import Connections, close
from heartbeat_tw.client._rota import backoff, describe
from heartbeat_tw.client._usage import Usage

SLOW = 2  # seconds for a new connection to be heard from, before another peer is tried as well
SETTLED = 5  # seconds that a connection must last to clear its peer's backoff
LONGEST = 15  # seconds between attempts, at most
HURRIED = 1  # the same, while a caller is waiting

_log = Logger(namespace="heartbeat_tw.client")


class Surroundings(NamedTuple):
    timer: HashedWheelTimer
    connections: Connections
    build: Callable[[Any], HeartbeatProtocol]
    changed: Callable[[], None]


class Peer:
    """
    @ivar live: Its connection, from when that is heard from until it is judged dead or closed.
    @ivar failed: It is known to be dead or slow, so it does not count towards the pool's size.
    @ivar status: What last became of it, in words.
    """

    def __init__(self, name: str, endpoint: Callable[[], Any], around: Surroundings) -> None:
        self.name = name
        self.live: HeartbeatProtocol | None = None
        self.failed = False
        self.status = "not tried yet"
        self._endpoint = endpoint
        self._around = around
        self._now = around.timer.monotonic
        self._attempt: Deferred[Any] | None = None
        self._protocol: HeartbeatProtocol | None = None
        self._slow, self._idle = Later(around.timer), Later(around.timer)
        self._usage: Usage | None = None
        self._idleLimit: float | None = None
        self._failures = 0
        self._liveAt = inf
        self._retryAt = self._hurriedAt = self.usedAt = -inf

    @property
    def engaged(self) -> bool:
        """Whether it has a connection, or an attempt at one."""
        return self._attempt is not None

    def wait(self, hurried: bool) -> float:
        """Seconds until it may be tried again."""
        return (self._hurriedAt if hurried else self._retryAt) - self._now()

    def connect(self) -> None:
        around = self._around
        if not self.failed:
            self.status = "connecting"
            self._slow.set(SLOW, self._tooSlow)
        self._attempt = attempt = Deferred.fromCoroutine(self._dial(around))
        attempt.addCallback(self._connected).addErrback(self._notConnected, attempt)

    async def _dial(self, around: Surroundings) -> Any:
        return await around.connections.connect(self._endpoint(), around.build, self._lost)

    def _notConnected(self, failure: Failure, attempt: Deferred[Any]) -> None:
        if attempt is self._attempt:
            self._fail(describe(failure.value or ConnectionError()))

    def _connected(self, protocol: HeartbeatProtocol) -> None:
        self._protocol = protocol
        if not self.failed:
            self.status = "connected, but not heard from"
        protocol.whenHeard().addCallback(self._heard, protocol)
        protocol.whenDead().addCallback(self._judged, protocol)
        self._watchUsage()
        protocol.pingNow()

    def _tooSlow(self) -> None:
        # The attempt goes on: only the protocol's own detector may give up on a connection.
        self.failed = True
        self._around.changed()

    def _heard(self, heard: bool, protocol: HeartbeatProtocol) -> None:
        if heard and protocol is self._protocol:
            if self.failed:
                _log.info("peer {peer} is back", peer=self.name)
            self._slow.cancel()
            self.live, self.failed, self.status = protocol, False, "alive"
            self._liveAt = self._now()
            self._checkIdle()
            self._around.changed()

    def _judged(self, verdict: Exception | None, protocol: HeartbeatProtocol) -> None:
        if verdict is not None and protocol is self._protocol:
            self._fail("it stopped answering" if self.live else "connected, but not heard from")

    def _lost(self, protocol: HeartbeatProtocol, reason: Failure) -> None:
        if protocol is self._protocol:
            self._fail(describe(reason.value or ConnectionError()))

    def _fail(self, problem: str) -> None:
        self.disconnect()
        now = self._now()
        self._failures += 1
        if self._failures == 1 or problem != self.status:
            _log.warn("peer {peer} is not in use: {problem}", peer=self.name, problem=problem)
        self.failed, self.status = True, problem
        self._retryAt = now + backoff(self._failures, LONGEST)
        self._hurriedAt = now + backoff(self._failures, HURRIED)
        self._around.changed()

    def disconnect(self) -> None:
        attempt, protocol = self._attempt, self._protocol
        self._attempt = self._protocol = self.live = None
        if self._now() - self._liveAt >= SETTLED:
            self._failures = 0
        self._liveAt, self.usedAt = inf, -inf
        self._slow.cancel()
        self._watchUsage()
        self._checkIdle()
        if protocol is not None:
            close(protocol)
        elif attempt is not None:
            attempt.cancel()

    # Closing when unused

    def closeWhenUnused(self, seconds: float | None) -> None:
        if seconds != self._idleLimit:
            self._idleLimit, watched = seconds, self._usage is not None
            self._watchUsage()
            if self.live is not None and seconds is not None and not watched:
                self._used()  # for all that is known
                self.live.pingNow()  # shows `Usage` what a heartbeat looks like
            self._checkIdle()

    def _watchUsage(self) -> None:
        if self._protocol is not None and self._idleLimit is not None:
            self._usage = self._usage or Usage(self._protocol, self._used)
        elif self._usage is not None:
            self._usage.stop()
            self._usage = None

    def _used(self) -> None:
        self.usedAt = self._now()

    def _checkIdle(self) -> None:
        if self.live is None or self._idleLimit is None:
            self._idle.cancel()
        elif (left := max(self.usedAt, self._liveAt) + self._idleLimit - self._now()) > 1e-6:
            self._idle.set(left, self._checkIdle)
        else:
            self.status = "closed as unused"
            self.disconnect()
            self._around.changed()
