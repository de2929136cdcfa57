"""Reading a wheel's time on hot paths, in the way that is quickest in each build."""

import time
from collections.abc import Callable
from typing import Any

from heartbeat_tw._build import isCompiled


class Timeline:
    """The time by any function."""

    def __init__(self, read: Callable[[], float]) -> None:
        self._read = read

    def monotonic(self) -> float:
        return self._read()


class SystemTimeline(Timeline):
    """`time.monotonic`, which compiles to a direct C call."""

    def monotonic(self) -> float:
        return time.monotonic()


def timelineOf(read: Callable[[], float]) -> Any:
    """Something whose `monotonic()` gives what `read()` does."""
    if getattr(read, "__module__", None) != "time":
        return Timeline(read)
    return SystemTimeline(read) if isCompiled() else time
