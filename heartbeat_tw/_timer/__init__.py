"""The hashed wheel timer."""

from heartbeat_tw._timer.errors import TimerStopped, TooManyTimers
from heartbeat_tw._timer.wheel import HashedWheelTimer, TimerStats, sharedTimer

__all__ = ["HashedWheelTimer", "TimerStats", "TimerStopped", "TooManyTimers", "sharedTimer"]
