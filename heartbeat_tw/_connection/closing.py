"""
Seeing a close through.

`loseConnection()` waits for buffers to empty, producers to finish and a TLS peer to answer, so on
a dead peer it waits for ever. A `Closer` waits only while the peer is taking data.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from twisted.internet.error import ConnectionAborted, ConnectionDone
from twisted.internet.interfaces import IDelayedCall
from twisted.python.failure import Failure

from heartbeat_tw._connection.outflow import Outflow
from heartbeat_tw._connection.patching import Interception

if TYPE_CHECKING:
    from heartbeat_tw._connection.watch import Watch

POLL = 0.25  # seconds between looks at a close that is under way


class Closer:
    """
    Ends a closing connection once it has made no progress for `grace` seconds.

    @param trusting: Whether any delivery is progress. If not, only a backlog that moves is.
    """

    def __init__(self, watch: Watch, grace: float, trusting: bool) -> None:
        self._watch = watch
        self._grace = grace
        self._trusting = trusting
        self._outflow = Outflow() if watch.hasDescriptor else None
        self._lingering = False
        self._progressed()
        if self._outflow:
            self._outflow.sample(watch.wire)
            if hasattr(watch.wire, "socket"):
                watch.intercept(watch.wire, "doWrite", self._linger)

    def _progressed(self) -> None:
        self._deadline = self._watch.now() + self._grace
        self._stalledSeen = self._watch.timer.stalledFor

    def _remaining(self) -> float:
        stalled = self._watch.timer.stalledFor - self._stalledSeen
        return self._deadline + stalled - self._watch.now()

    def schedule(self) -> IDelayedCall:
        wait = max(self._remaining(), 0)
        return self._watch.timer.callLater(min(wait, POLL) if self._outflow else wait, self._poll)

    def _poll(self) -> None:
        watch, outflow = self._watch, self._outflow
        if outflow:
            outflow.sample(watch.wire)
            if outflow.moved if self._trusting else outflow.drained:
                self._progressed()
            if self._lingering:
                watch.wire.startWriting()
        if self._remaining() > 0:
            watch.call = self.schedule()
        else:
            watch.call = None
            self._force()

    def _linger(self, doWrite: Callable[[], object]) -> object:
        """
        Keep the socket open while the kernel has a backlog: a closed one answers the peer's next
        ping with a reset, and throws the backlog away.
        """
        why = doWrite()
        if isinstance(why, ConnectionDone):
            outflow = Outflow()
            outflow.sample(self._watch.wire)
            self._lingering = outflow.backlog
            if self._lingering:
                return None
        return why

    def _force(self) -> None:
        watch, outflow = self._watch, self._outflow
        wire = watch.wire  # below TLS, whose own abortConnection writes and can raise
        aborted = Failure(ConnectionAborted())
        if outflow and not outflow.pending:
            # No reset, which on some systems wipes what the peer has received but not yet read.
            wire.connectionLost(Failure(ConnectionDone()))
        elif hasattr(wire, "abortConnection"):
            wire.abortConnection()
        elif outflow:
            wire.connectionLost(aborted)
        else:
            _abandon(watch.listener, aborted)


def _abandon(protocol: Any, reason: Failure) -> None:
    """Tell `protocol` that its connection is over, and leave the transport to close in its time."""

    def lost(original: object, reason: object = None) -> None:
        for interception in muted:
            interception.undo()

    try:
        protocol.connectionLost(reason)
    finally:
        muted = [
            Interception(protocol, "dataReceived", lambda original, data: None),
            Interception(protocol, "connectionLost", lost),
        ]
