"""How far a daemon can trust what it knows, after losing ZooKeeper or being frozen. No I/O."""

from collections.abc import Callable
from math import inf

_FROZEN = 2.0  # seconds without a pulse, after which what is waiting to be read may be old
_THAW = 1.0  # seconds in which to read that
_UNNOTICED = 4.0  # seconds without ZooKeeper that pass for an election


class Doubts:
    def __init__(self, now: Callable[[], float], sessionTimeout: float) -> None:
        self._now = now
        self._longestHold = sessionTimeout + 1
        self._pulsed = now()
        self._thawedAt = -inf
        self._awaySince: float | None = self._pulsed
        self._heldUntil = inf
        self._cause: str | None = None

    def thawing(self) -> bool:
        """Whether a request may have waited through a freeze. Asking is also the pulse."""
        now = self._now()
        if now - self._pulsed > _FROZEN:
            self._thawedAt = now + _THAW
        self._pulsed = now
        return now < self._thawedAt

    def holding(self) -> bool:
        """
        Whether our stale and down voices have to wait. A member that we lost during an outage may
        have gone to a daemon that is slower to return.
        """
        return self._now() < self._heldUntil

    def inStep(self) -> bool:
        return self._awaySince is None

    def problem(self) -> str | None:
        away = self._awaySince is not None and self._now() - self._awaySince > _UNNOTICED
        return self._cause or ("ZooKeeper cannot be reached" if away else None)

    def lost(self, cause: str | None) -> None:
        self._cause, self._heldUntil = cause or self._cause, inf
        if self._awaySince is None:
            self._awaySince = self._now()

    def regained(self, first: bool) -> None:
        since, self._awaySince, self._cause = self._awaySince, None, None
        self.silentFor(0 if first or since is None else self._now() - since)

    def silentFor(self, seconds: float) -> None:
        """ZooKeeper has not answered for so long, whether or not the connection outlasted that."""
        if self.inStep():
            self._heldUntil = self._now() + min(2 * seconds, self._longestHold)
