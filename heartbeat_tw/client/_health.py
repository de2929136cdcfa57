"""The application's health check."""

from collections.abc import Callable
from typing import Any

from twisted.internet.defer import Deferred, maybeDeferred
from twisted.logger import Logger
from twisted.python.failure import Failure

from heartbeat_tw._net.endpoints import timeLeft
from heartbeat_tw._scheduling import Later
from heartbeat_tw._timer import HashedWheelTimer

_log = Logger(namespace="heartbeat_tw.client")


class HealthCheck:
    """
    Calls `check` each `interval`. A false answer, an exception or no answer by then fails it.

    @ivar passing: None until the first answer.
    """

    def __init__(
        self,
        check: Callable[[], Any] | None,
        interval: float,
        timer: HashedWheelTimer,
        changed: Callable[[], None],
    ) -> None:
        if not (check is None or callable(check)):
            raise TypeError(f"healthy must be callable, not {check!r}")
        self.passing: bool | None = None if check else True
        self._check = check
        self._interval = interval
        self._timer = timer
        self._changed = changed
        self._next = Later(timer)
        self._asked: Deferred[Any] | None = None
        self._askedAt = 0.0

    def start(self) -> None:
        if self._check is not None:
            self.passing = None
            self._ask(self._check)

    def stop(self) -> None:
        self._next.cancel()
        self._giveUp()

    def _giveUp(self) -> None:
        asked, self._asked = self._asked, None
        if asked is not None:
            asked.cancel()

    def _ask(self, check: Callable[[], Any]) -> None:
        if self._asked is not None:
            if left := timeLeft(self._timer, self._askedAt, self._interval):
                return self._next.set(left, self._ask, check)
            self._giveUp()
            self._found(f"gave no answer in {self._interval:.3g} s")
        self._askedAt = self._timer.monotonic()
        self._next.set(self._interval, self._ask, check)
        self._asked = asked = maybeDeferred(check)
        asked.addBoth(self._answered, asked)

    def _answered(self, answer: object, asked: Deferred[Any]) -> None:
        if asked is self._asked:
            self._asked = None
            if isinstance(answer, Failure):
                self._found(f"raised {answer.value!r}")
            else:
                self._found(None if answer else f"returned {answer!r}")

    def _found(self, problem: str | None) -> None:
        if problem is not None and self.passing is not False:
            _log.warn("not announcing: the health check {problem}", problem=problem)
        elif problem is None and self.passing is False:
            _log.info("announcing: the health check passes")
        self.passing = problem is None
        self._changed()
