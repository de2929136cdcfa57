"""
One connection's record of traffic, and its one timer.

- Traffic only stores a timestamp. The timer wakes at the earliest moment at which something could
  be due, looks at the timestamps, and sets itself again.
- No alarm is raised at first sight. The reactor runs timers before reads, so the watch lets it poll
  once more, and then asks whether the silence has an excuse: our own stall, our own pause in
  reading, or a backlog that the peer is working through.
- The watch knows when things happened. What is due when is its listener's business.
"""

from __future__ import annotations

from collections.abc import Callable
from math import inf
from typing import TYPE_CHECKING, Any

from twisted.internet.interfaces import IDelayedCall

from heartbeat_tw._connection.closing import Closer
from heartbeat_tw._connection.outflow import Outflow
from heartbeat_tw._connection.patching import Interception, putBack
from heartbeat_tw._timer import HashedWheelTimer

if TYPE_CHECKING:
    from heartbeat_tw._connection.idle import IdleStateProtocol


class Notes:
    """What a watch has to remember only once something unusual has happened."""

    __slots__ = ("borrowed", "closing", "excusedAt", "interceptions", "outflow", "pausedAt")

    def __init__(self) -> None:
        self.borrowed: list[tuple[object, str, object]] = []
        self.closing = False
        self.excusedAt = -inf
        self.interceptions: dict[str, Interception] = {}
        self.outflow: Outflow | None = None
        self.pausedAt: float | None = None


class Watch:
    """
    The part that every transport shares; `taps` has the subclasses that see the traffic.

    @ivar transport: What the protocol was given.
    @ivar wire: The transport at the bottom, below TLS and other wrappers.
    @ivar now: The timer's `monotonic`. Until `start` it is `float`, so timestamps are 0.
    """

    __slots__ = (
        "_notes",
        "_stalledSeen",
        "call",
        "lastRead",
        "lastWrite",
        "listener",
        "now",
        "timer",
        "transport",
        "wire",
    )

    hasDescriptor = False
    resumeMethod = "resumeProducing"

    _notes: Notes | None
    call: IDelayedCall | None
    listener: IdleStateProtocol
    now: Callable[[], float]
    transport: Any
    wire: Any

    def start(self, timer: HashedWheelTimer, delay: float) -> None:
        self.timer = timer
        self.now = now = timer.monotonic
        self.lastRead = self.lastWrite = now()
        self._stalledSeen = timer.stalledFor
        if delay < inf:
            # The watch is its own callback, which saves a bound method for each connection.
            self.call = timer.callLater(delay, self)

    @property
    def started(self) -> bool:
        return self.now is not float

    def end(self) -> None:
        """The connection is over: leave no timer, patch or reference cycle."""
        self._cancel()
        if self._notes is not None:
            interceptions = self._notes.interceptions
            while interceptions:
                interceptions.popitem()[1].undo()
            for borrowed in self._notes.borrowed:
                putBack(*borrowed)
        self.listener._watchEnded(self)

    @property
    def notes(self) -> Notes:
        if self._notes is None:
            self._notes = Notes()
        return self._notes

    def intercept(self, owner: object, name: str, hook: Callable[..., Any]) -> None:
        """Intercept a method, if that has not been done yet, until the connection ends."""
        interceptions = self.notes.interceptions
        if name not in interceptions:
            interceptions[name] = Interception(owner, name, hook)

    # The timer

    def __call__(self, lookedAgain: bool = False) -> None:
        self.call = None
        if self.timer.stalledFor != self._stalledSeen:
            self._excuseStall()
        listener, clock = self.listener, self.now
        if lookedAgain:
            self.inspect()
            listener._raiseAlarms(self)
            if not self.active():
                return
            self._cancel()  # a handler may have changed the times
        now = clock()
        alarm = listener._nextAlarm(self)
        if alarm <= now:
            self.call = self.timer.callLater(0, self, True)
            return
        chore = listener._nextChore(self, now)
        if chore <= now:
            listener._doChore(self, now)
            self.reschedule()
        elif alarm < inf or chore < inf:
            self.call = self.timer.callLater((alarm if alarm < chore else chore) - now, self)

    def reschedule(self) -> None:
        if self.active():
            self._cancel()
            listener, clock = self.listener, self.now
            now = clock()
            alarm, chore = listener._nextAlarm(self), listener._nextChore(self, now)
            delay = (alarm if alarm < chore else chore) - now
            if delay < inf:
                self.call = self.timer.callLater(delay if delay > 0 else 0, self)

    def _cancel(self) -> None:
        if self.call is not None:
            self.call.cancel()
            self.call = None

    def active(self) -> bool:
        """Neither over nor in the hands of a `Closer`."""
        notes = self._notes
        return self.listener._idleWatch is self and (notes is None or not notes.closing)

    # Excuses for silence

    def _excuseStall(self) -> None:
        timer = self.timer
        stalled, self._stalledSeen = timer.stalledFor - self._stalledSeen, timer.stalledFor
        if timer.resumedAt > self.lastRead:
            # The peer may have been held up too, so allow it as long again to recover. Only once
            # in a silence, or a run of stalls would keep a dead peer for ever.
            first = self.notes.excusedAt < self.lastRead
            self.notes.excusedAt = timer.resumedAt
            self.listener._excuse(self, stalled * 2 if first else stalled, timer.resumedAt)

    def paused(self) -> None:
        notes = self.notes
        if notes.pausedAt is None:
            notes.pausedAt = self.now()
            self.intercept(self.wire, self.resumeMethod, self._resumed)

    def _resumed(self, resume: Callable[[], object]) -> object:
        if self.started:
            self._excusePause()
        self.notes.pausedAt = None
        return resume()

    def _excusePause(self) -> None:
        notes = self._notes
        if notes is not None and notes.pausedAt is not None:
            since, notes.pausedAt = max(notes.pausedAt, self.lastRead), self.now()
            self.listener._excuse(self, notes.pausedAt - since, notes.pausedAt)

    def inspect(self) -> None:
        """Bring the timestamps up to date with what no tap can see."""
        now, stuck = self.now(), False
        if self.hasDescriptor:
            outflow = (self._notes and self._notes.outflow) or Outflow()
            outflow.sample(self.wire)
            if outflow.backlog or outflow.heldFor:  # else the next sample needs nothing from it
                self.notes.outflow = outflow
            stuck = outflow.stuck
            movedAt = now - outflow.stillFor
            if outflow.drained:
                self.lastRead = max(self.lastRead, movedAt)
            elif outflow.heldFor and not outflow.backlog:  # it came and went between two samples
                self.listener._excuse(self, outflow.heldFor, movedAt)
            if outflow.drained or (outflow.heldFor and outflow.moved):
                self.lastWrite = max(self.lastWrite, movedAt)
        if not stuck and not self._disconnecting():
            self._excusePause()

    # Closing

    def closing(self) -> bool:
        """Whether a `Closer` has taken over."""
        return self._notes is not None and self._notes.closing

    def _disconnecting(self) -> bool:
        wire, transport = self.wire, self.transport
        return bool(
            getattr(wire, "disconnecting", False)
            or (transport is not wire and transport.disconnecting)
            or getattr(wire, "_aborting", False)
            # After startTLS, only the TLS layer knows.
            or (getattr(wire, "TLS", False) and wire.protocol.disconnecting)
        )

    def usable(self) -> bool:
        """Whether a handler may be called. A close that began elsewhere is taken over."""
        if not self.active():
            return False
        if self._disconnecting():
            self._closeBegun()
            return False
        return True

    def expectClose(self) -> None:
        """See any `loseConnection()` through from now on: a handler may call it much later."""
        self.intercept(self.transport, "loseConnection", self._loseConnection)

    def _loseConnection(self, lose: Callable[..., object], *args: object) -> object:
        try:
            return lose(*args)
        finally:
            self._closeBegun()

    def _closeBegun(self) -> None:
        if self.active():
            listener = self.listener
            closer = Closer(self, listener.closeGrace, listener._trustsPeer())
            self.notes.closing = True
            self._cancel()
            self.call = closer.schedule()
