"""For how long verdicts wait after a time in which the leader was not hearing everyone."""

from collections import deque
from math import inf
from typing import NamedTuple


class _Pause(NamedTuple):
    """When it began, and the two totals of `Pauses` at that moment."""

    began: float
    owed: float
    given: float


class Pauses:
    """
    Beats may have been refused during the trouble, so a pause lasts as long again afterwards.

    Trouble that comes back prolongs a pause, but only until it has had `most` seconds without any.
    That trouble also begins a pause of its own, for the deadlines that pass from then on. So
    verdicts always come, and every deadline gets its allowance.

    @ivar owed: The total time of trouble.
    """

    def __init__(self, most: float) -> None:
        self.owed = 0.0
        self._most = most
        self._given = self._at = 0.0
        self._late = self._waiting = False
        self._pauses: deque[_Pause] = deque()

    @property
    def since(self) -> float:
        """Deadlines after this have to wait. Infinity if none does."""
        return self._pauses[0].began if self._pauses else inf

    def note(self, now: float, late: bool, missing: bool) -> None:
        """A daemon that never comes back is owed nothing: its clients have had time to move."""
        if self._late:
            self.owed += now - self._at
        elif not self._waiting:
            self._given += now - self._at
        if (late or missing) and not self._waiting:
            self._pauses.append(_Pause(now, self.owed, self._given))
        self._late, self._waiting, self._at = late, late or missing, now
        while self._pauses and not self._waiting and self._isOver(self._pauses[0]):
            self._pauses.popleft()

    def _isOver(self, pause: _Pause) -> bool:
        return self._given - pause.given >= min(self.owed - pause.owed, self._most)
