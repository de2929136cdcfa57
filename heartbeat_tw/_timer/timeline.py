"""Reading a wheel's time on hot paths, in the way that is quickest in each build."""

import time
from collections.abc import Callable
from time import monotonic as systemTime
from types import ModuleType
from typing import cast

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


def timelineOf(read: Callable[[], float]) -> Timeline:
    """Something whose `monotonic()` gives what `read()` does."""
    if isCompiled():
        return SystemTimeline(read) if read is systemTime else Timeline(read)
    # The interpreter calls a module's function more quickly than any other object's.
    timeline = ModuleType("timeline")
    vars(timeline)["monotonic"] = read
    return cast(Timeline, timeline)
