"""
Seeing a close through.

`loseConnection()` waits for buffers to empty, producers to finish and a TLS peer to answer, so on
a dead peer it waits for ever. A `Closer` waits only while the peer is taking data.
"""

from collections.abc import Callable
from typing import Any

from twisted.internet.error import ConnectionAborted, ConnectionDone
from twisted.python.failure import Failure

from heartbeat_tw._connection.outflow import LARGE, Outflow
from heartbeat_tw._connection.patching import Patch
from heartbeat_tw._timer import HashedWheelTimer

POLL = 0.25  # seconds between looks at a socket that is closing
FAREWELL = 1.0  # seconds for a dropped TLS peer to answer the close, with nothing else in flight


class Closer:
    """
    Says when a closing connection has made no progress for `grace` seconds, and then ends it.

    A frozen peer's kernel acknowledges small writes for hours. So those are progress only while the
    peer is known to be alive; otherwise it takes a backlog that moves, or a large amount.

    @param wire: The transport at the bottom, below TLS, whose own `abortConnection` can raise.
    @param dropping: The peer is being dropped as dead or idle.
    """

    def __init__(
        self, wire: Any, onSocket: bool, timer: HashedWheelTimer, grace: float, dropping: bool
    ) -> None:
        self._wire = wire
        self._timer = timer
        self._dropping = dropping
        self._lingering = False
        self._outflow = Outflow() if onSocket else None
        # Looks come late by a tick or so, and the end should still come within the grace.
        self._grace = max(grace * 0.9, grace - 2 * POLL) if onSocket else grace
        self._progressAt = timer.monotonic()
        self._delivered = 0.0
        if self._outflow:
            self._outflow.sample(wire)
            if dropping:
                _releaseHTTPChannel(wire)

    def wait(self) -> float:
        """Seconds until the next `look`."""
        left = max(self._grace - self._timer.ranFor(self._progressAt), 0)
        return min(left, POLL) if self._outflow else left

    def look(self, alive: bool) -> bool:
        """Whether to go on waiting."""
        outflow, limit = self._outflow, self._grace
        if outflow:
            outflow.sample(self._wire)
            self._delivered += outflow.delivered
            if outflow.drained or self._delivered >= LARGE or (alive and outflow.moved):
                self._progressAt, self._delivered = self._timer.monotonic(), 0
            if self._lingering:
                self._wire.startWriting()
            if self._dropping and self.isOrderly():
                limit = min(limit, FAREWELL)
        return self._timer.ranFor(self._progressAt) < limit - 1e-9

    def isOrderly(self) -> bool:
        """Whether everything has been delivered, so that to end now would lose nothing."""
        return bool(self._outflow and not self._outflow.pending and self._wire.producer is None)

    def doWrite(self, doWrite: Callable[[], object]) -> object:
        """
        Keep the socket open while the kernel has a backlog: a closed one answers the peer's next
        ping with a reset, and throws the backlog away.
        """
        why = doWrite()
        if isinstance(why, ConnectionDone) and hasattr(self._wire, "socket"):
            outflow = Outflow()
            outflow.sample(self._wire)
            self._lingering = outflow.backlog
            if self._lingering:
                return None
        return why

    def force(self, protocol: Any) -> None:
        wire, aborted = self._wire, Failure(ConnectionAborted())
        if self._outflow and not self._outflow.pending:
            # No reset, which on some systems wipes what the peer has received but not yet read.
            wire.connectionLost(Failure(ConnectionDone()))
        elif hasattr(wire, "abortConnection"):
            wire.abortConnection()
        elif self._outflow:
            wire.connectionLost(aborted)
        else:
            _abandon(protocol, aborted)


def explainLoss(protocol: Any, monitor: Any) -> None:
    """Have the protocol's `connectionLost` given the monitor's reason, if by then it has one."""

    def connectionLost(original: Callable[..., object], *args: object, **kwargs: object) -> object:
        patch.undo()
        error = monitor.reason
        return original(*args, **kwargs) if error is None else original(Failure(error))

    patch = Patch(protocol, "connectionLost", connectionLost)


def _releaseHTTPChannel(wire: Any) -> None:
    """An HTTP channel stays registered as a producer for good, and so holds up a TLS close."""
    producer = wire.producer
    if hasattr(getattr(producer, "_producer", None), "abortTimeout"):
        wire.protocol.unregisterProducer()


def _abandon(protocol: Any, reason: Failure) -> None:
    """Tell `protocol` that its connection is over, and leave the transport to close in its time."""

    def lost(original: object, reason: object = None) -> None:
        for patch in muted:
            patch.undo()

    try:
        protocol.connectionLost(reason)
    finally:
        muted = [
            Patch(protocol, "dataReceived", lambda original, data: None),
            Patch(protocol, "connectionLost", lost),
        ]
