"""One peer of a PeerPool: connecting, hearing from it, losing it, and waiting to try again."""

from collections.abc import Callable
from math import inf
from typing import Any, Generic, NamedTuple, TypeVar

from twisted.internet.defer import Deferred
from twisted.logger import Logger
from twisted.python.failure import Failure

from heartbeat_tw._connection import HeartbeatProtocol, monitorOf
from heartbeat_tw._net.endpoints import describe, timeLeft
from heartbeat_tw._scheduling import Later, backoff
from heartbeat_tw._timer import HashedWheelTimer
from heartbeat_tw.client._connections import ConnectionSet

SLOW = 2  # seconds for a new connection to be heard from, before another peer is tried as well
STABLE = 5  # seconds that a connection must last to clear its peer's backoff
LONGEST = 15  # seconds between attempts, at most
HURRIED = 1  # the same, while a caller is waiting

_log = Logger(namespace="heartbeat_tw.client")


P = TypeVar("P", bound=HeartbeatProtocol)


class PoolContext(NamedTuple):
    """What the peers of one pool share."""

    timer: HashedWheelTimer
    connections: ConnectionSet
    build: Callable[[Any], Any]
    changed: Callable[[], None]


class PoolPeer(Generic[P]):
    """
    @ivar live: Its connection, from when that is heard from until it is judged dead or closed.
    @ivar failed: It is known to be dead or slow, so it does not count towards the pool's size.
    @ivar wasAcquired: Its connection has been given to a caller.
    @ivar status: What last became of it, in words.
    """

    def __init__(self, name: str, endpoint: Callable[[], Any], context: PoolContext) -> None:
        self.name = name
        self.live: P | None = None
        self.failed = self.wasAcquired = False
        self.status = "not tried yet"
        self._endpoint = endpoint
        self._context = context
        self._now = context.timer.monotonic
        self._attempt: Deferred[Any] | None = None
        self._protocol: P | None = None
        self._slow, self._idle = Later(context.timer), Later(context.timer)
        self._idleLimit: float | None = None
        self._failures = 0
        self._liveAt = inf
        self._retryAt = self._hurriedAt = -inf

    @property
    def engaged(self) -> bool:
        """Whether it has a connection, or an attempt at one."""
        return self._attempt is not None

    def usable(self) -> bool:
        return self.live is not None and monitorOf(self.live).usable()

    def acquire(self) -> P | None:
        self.wasAcquired = True
        if self._idleLimit is not None and self.live is not None:
            monitorOf(self.live).used()
        return self.live

    def wait(self, hurried: bool) -> float:
        """Seconds until it may be tried again."""
        return (self._hurriedAt if hurried else self._retryAt) - self._now()

    def connect(self) -> None:
        context = self._context
        if not self.failed:
            self.status = "connecting"
            self._slow.set(SLOW, self._tooSlow)
        self._attempt = attempt = Deferred.fromCoroutine(self._dial(context))
        attempt.addCallback(self._connected).addErrback(self._notConnected, attempt)

    async def _dial(self, context: PoolContext) -> Any:
        return await context.connections.connect(self._endpoint(), context.build, self._lost)

    def _notConnected(self, failure: Failure, attempt: Deferred[Any]) -> None:
        if attempt is self._attempt:
            self._fail(describe(failure.value or ConnectionError()))

    def _connected(self, protocol: P) -> None:
        self._protocol = protocol
        if not self.failed:
            self.status = "connected, but not heard from"
        protocol.whenHeard().addCallback(self._heard, protocol)
        protocol.whenDead().addCallback(self._judged, protocol)
        if self._idleLimit is not None:
            monitorOf(protocol).trackUse()
        protocol.pingNow()

    def _tooSlow(self) -> None:
        # The attempt goes on: only the protocol's own detector may give up on a connection.
        self.failed = True
        self._context.changed()

    def _heard(self, heard: bool, protocol: P) -> None:
        if heard and protocol is self._protocol:
            if self.failed:
                _log.info("peer {peer} is back", peer=self.name)
            self._slow.cancel()
            self.live, self.failed, self.status = protocol, False, "alive"
            self._liveAt = self._now()
            self._checkIdle()
            self._context.changed()

    def _judged(self, verdict: Exception | None, protocol: P) -> None:
        if verdict is not None and protocol is self._protocol:
            self._fail("it stopped answering" if self.live else "connected, but not heard from")

    def _lost(self, protocol: P, reason: Failure) -> None:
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
        self._context.changed()

    def disconnect(self) -> None:
        attempt, protocol = self._attempt, self._protocol
        self._attempt = self._protocol = self.live = None
        if self._now() - self._liveAt >= STABLE:
            self._failures = 0
        self._liveAt, self.wasAcquired = inf, False
        self._slow.cancel()
        self._idle.cancel()
        if protocol is not None:
            monitorOf(protocol).close()
        elif attempt is not None:
            attempt.cancel()

    # Closing when unused

    def closeWhenUnused(self, seconds: float | None) -> None:
        if seconds == self._idleLimit:
            return
        earlier, self._idleLimit = self._idleLimit, seconds
        if earlier is None and self._protocol is not None:
            monitor = monitorOf(self._protocol)
            monitor.trackUse()
            monitor.used()  # for all that is known
            self._protocol.pingNow()  # which shows the monitor what a heartbeat looks like
        self._checkIdle()

    def _checkIdle(self) -> None:
        if self.live is None or self._idleLimit is None:
            return self._idle.cancel()
        since = max(monitorOf(self.live).lastUse, self._liveAt)
        if left := timeLeft(self._context.timer, since, self._idleLimit):
            self._idle.set(left, self._checkIdle)
        else:
            self.status = "closed as unused"
            self.disconnect()
            self._context.changed()
