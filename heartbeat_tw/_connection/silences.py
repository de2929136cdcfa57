"""
When a silence runs out, given its excuses: a pause of ours, or a backlog that the peer is working
through. Our own stalls are the wheel's to allow for.
"""

from collections.abc import Callable
from math import inf

from heartbeat_tw._connection import rules
from heartbeat_tw._connection.outflow import Outflow
from heartbeat_tw._connection.rules import ALL, CONNECTING, OPEN, READER, WRITER, Silence
from heartbeat_tw._connection.taps import Taps
from heartbeat_tw._timer import HashedWheelTimer


class Silences(Taps):
    """
    The middle part of a monitor. Times are on `timer.monotonic()`.

    @ivar _silences: By kind, those that have had an event, an excuse or a new period.
    @ivar _pauses: Calls of `pauseHeartbeat` that are still to be undone.
    @ivar _pausedAt: From when a pause, of reading or of the heartbeat, is still to be excused.
    """

    __slots__ = ("_outflow", "_pausedAt", "_pauses", "_readingPaused", "_silences", "timer")

    timer: HashedWheelTimer
    _pausedAt: float

    def _clear(self) -> None:
        Taps._clear(self)
        self._pauses = 0
        self._readingPaused = False
        self._silences: dict[str, Silence] | None = None
        self._outflow: Outflow | None = None

    def _reschedule(self) -> None:
        raise NotImplementedError

    def _activity(self, kind: str) -> float:
        """When the silence of this kind began."""
        if kind is READER or (kind is ALL and self.lastRead > self.lastWrite):
            return self.lastRead
        return self.lastWrite

    def _silence(self, kind: str) -> Silence:
        recorded = None if self._silences is None else self._silences.get(kind)
        return rules.current(recorded, self._activity(kind))

    def _record(self, kind: str, silence: Silence) -> None:
        if self._silences is None:
            self._silences = {}
        self._silences[kind] = silence

    def _dueAt(self, kind: str, limit: float, now: float) -> float:
        """When a silence reaches `limit`. If that is after `now`, it may prove to be later."""
        if limit == inf or (self._pauses and kind is not WRITER):
            return inf
        since, allowed = self._activity(kind), limit
        if self._silences is not None:
            silence = self._silences.get(kind)
            if silence is not None and silence.activity == since:
                since, allowed = silence.since, limit + silence.excused
        due = since + allowed
        if kind is WRITER or due > now:  # our own writing has no excuse
            return due
        due = self.timer.deadlineFor(since, allowed)
        # While reading is paused the deadline keeps receding, and need not be chased closely.
        return max(due, self._pausedAt + limit / 4) if self._readingPaused else due

    def _excusable(self) -> tuple[str, ...]:
        return READER, ALL

    def _excuse(self, began: float, ended: float) -> None:
        """The time from `began` to `ended` was not the peer's silence."""
        ranFor = self.timer.ranFor
        after = ranFor(ended)
        for kind in self._excusable():
            silence = self._silence(kind)
            if -inf < silence.since < ended:
                seconds = ranFor(max(began, silence.since)) - after
                self._record(kind, rules.excused(silence, seconds, ranFor(silence.since) - after))

    def _excusePause(self) -> None:
        """Bring the account of pauses up to now. Call it before one begins or ends."""
        now = self._now()
        if self.phase is OPEN and (self._pauses or self._readingPaused):
            if self._pauses and self._onSocket:
                self._sampleOutflow()  # activity that was found later would outdate the excuse
            self._excuse(self._pausedAt, now)
        self._pausedAt = now

    def _paused(self) -> None:
        if not self._readingPaused and (self.phase is OPEN or self.phase is CONNECTING):
            self._excusePause()
            self._readingPaused = True
            resume = "startReading" if self._onSocket else "resumeProducing"
            self._patchOnce(self.wire, resume, self._resumed)

    def _resumed(self, resume: Callable[[], object]) -> object:
        if self._readingPaused:
            self._excusePause()
            self._readingPaused = False
            self._reschedule()
        return resume()

    def _inspect(self) -> None:
        """Bring the timestamps and excuses up to date with what no tap can see."""
        if not self._onSocket:
            self._followUpgrade()
        stuck = self._onSocket and self._sampleOutflow()
        if self._readingPaused and not stuck and not self._disconnecting():
            self._excusePause()

    def _sampleOutflow(self) -> bool:
        """Count a backlog that has moved as activity, and return whether one is stuck."""
        outflow = self._outflow or Outflow()
        outflow.sample(self.wire)
        if outflow.backlog or outflow.heldFor:  # else the next sample needs nothing from it
            self._outflow = outflow
        movedAt = self._now() - outflow.stillFor
        if outflow.drained:
            self.lastRead = max(self.lastRead, movedAt)
        elif outflow.heldFor and not outflow.backlog:  # it came and went between two samples
            self._excuse(movedAt - outflow.heldFor, movedAt)
        if outflow.drained or (outflow.heldFor and outflow.moved):
            self.lastWrite = max(self.lastWrite, movedAt)
        return outflow.stuck
