"""The heartbeat suite for Twisted: a timer wheel, idle events, ping/pong and failure detectors."""

from heartbeat_tw._connection import (
    Deadline,
    HeartbeatProtocol,
    HeartbeatTimeout,
    IdleEvent,
    IdleState,
    IdleStateProtocol,
    IdleTimeoutFactory,
    MissedPings,
    PhiAccrual,
    PingPongProtocol,
    TCPKeepalive,
)
from heartbeat_tw._timer import (
    HashedWheelTimer,
    TimerStats,
    TimerStopped,
    TooManyTimers,
    sharedTimer,
)

__all__ = [
    "Deadline",
    "HashedWheelTimer",
    "HeartbeatProtocol",
    "HeartbeatTimeout",
    "IdleEvent",
    "IdleState",
    "IdleStateProtocol",
    "IdleTimeoutFactory",
    "MissedPings",
    "PhiAccrual",
    "PingPongProtocol",
    "TCPKeepalive",
    "TimerStats",
    "TimerStopped",
    "TooManyTimers",
    "sharedTimer",
]
