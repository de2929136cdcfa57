"""Which daemon to try next, and when."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import inf
from random import uniform
from typing import Any

from twisted.application.internet import backoffPolicy
from twisted.logger import Logger, LogLevel

from heartbeat_tw.client._errors import Refused

_log = Logger(namespace="heartbeat_tw.client")


def backoff(failures: int, longest: float) -> float:
    """A wait that doubles with each failure, from a sixteenth of `longest`, with jitter."""
    return backoffPolicy(longest / 32, longest, 2, jitter=float)(failures) * uniform(0.5, 1)


def afterRefusal(refusals: int) -> float:
    return backoff(refusals, 60)


def describe(error: BaseException) -> str:
    """One line on why a connection failed. The HTTP client and OpenSSL both nest their causes."""
    for reason in getattr(error, "reasons", ()):
        return describe(reason.value)
    return str(error).rstrip(".") or type(error).__name__


@dataclass(eq=False)
class Daemon:
    name: str
    endpoint: Any
    working: bool = False
    refusing: bool = False
    failures: int = 0
    notBefore: float = -inf
    problem: str | None = None


class Rota:
    """
    Daemons take turns in the order given, and each has a backoff of its own.

    Clients that lose a working daemon lose it together, so each first waits for a random part of
    `longest`. No wait is longer than that, except for a daemon that refuses us.
    """

    def __init__(
        self, client: str, endpoints: Mapping[str, Any], now: Callable[[], float], longest: float
    ) -> None:
        self.daemons = [Daemon(name, endpoint) for name, endpoint in endpoints.items()]
        self._client = client
        self._now = now
        self._longest = longest
        self._notBefore = -inf

    def next(self, avoid: Daemon | None = None) -> tuple[Daemon, float]:
        """The daemon to try, and the seconds to wait first."""
        now = self._now()
        soonest = max(now, self._notBefore)
        others = (daemon for daemon in self.daemons if daemon is not avoid)
        daemon = min(others, key=lambda daemon: max(daemon.notBefore, soonest))
        return daemon, max(daemon.notBefore, soonest) - now

    def worked(self, daemon: Daemon) -> None:
        if not daemon.working:
            _log.info("{client} is using {daemon}", client=self._client, daemon=daemon.name)
        daemon.working, daemon.refusing, daemon.failures, daemon.problem = True, False, 0, None

    def failed(self, daemon: Daemon, error: BaseException) -> None:
        refusing, problem = isinstance(error, Refused), describe(error)
        if problem != daemon.problem:
            _log.emit(
                LogLevel.error if refusing else LogLevel.warn,
                "{client} cannot use {daemon}: {problem}",
                client=self._client,
                daemon=daemon.name,
                problem=problem,
            )
        failures = daemon.failures + 1 if refusing == daemon.refusing else 1
        wait = afterRefusal(failures) if refusing else backoff(failures, self._longest)
        daemon.notBefore = self._now() + wait
        if daemon.working:
            self._notBefore = self._now() + uniform(0, self._longest)
        daemon.working, daemon.refusing = False, refusing
        daemon.failures, daemon.problem = failures, problem
        self.daemons.remove(daemon)
        self.daemons.append(daemon)

    def problems(self) -> str:
        return "; ".join(f"{d.name}: {d.problem}" for d in self.daemons if d.problem)

    def refusal(self) -> Refused | None:
        """An error for callers that wait, if every daemon refuses."""
        return Refused(self.problems()) if all(d.refusing for d in self.daemons) else None
