"""The hashed wheel timer, and the account of this process's stalls."""

from heartbeat_tw._timer.errors import TimerStopped, TooManyTimers
from heartbeat_tw._timer.reactor import installWheel
from heartbeat_tw._timer.timer import HashedWheelTimer, sharedTimer
from heartbeat_tw._timer.wheel import TimerStats

__all__ = [
    "HashedWheelTimer",
    "TimerStats",
    "TimerStopped",
    "TooManyTimers",
    "installWheel",
    "sharedTimer",
]
