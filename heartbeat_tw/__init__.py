"""The heartbeat suite for Twisted: a timer wheel, idle events, ping/pong and failure detectors."""

from heartbeat_tw._build import isCompiled  # first, since it finds the compiled modules
from heartbeat_tw._connection import (
    ConnectionStats,
    Deadline,
    HeartbeatProtocol,
    HeartbeatTimeout,
    IdleEvent,
    IdleState,
    IdleStateProtocol,
    IdleTimeout,
    IdleTimeoutFactory,
    MissedPings,
    PhiAccrual,
    TCPKeepalive,
    connectionStats,
)
from heartbeat_tw._timer import (
    HashedWheelTimer,
    TimerStats,
    TimerStopped,
    TooManyTimers,
    installWheel,
    sharedTimer,
)
from heartbeat_tw.protocols.lines import PingPongProtocol

__all__ = [
    "ConnectionStats",
    "Deadline",
    "HashedWheelTimer",
    "HeartbeatProtocol",
    "HeartbeatTimeout",
    "IdleEvent",
    "IdleState",
    "IdleStateProtocol",
    "IdleTimeout",
    "IdleTimeoutFactory",
    "MissedPings",
    "PhiAccrual",
    "PingPongProtocol",
    "TCPKeepalive",
    "TimerStats",
    "TimerStopped",
    "TooManyTimers",
    "connectionStats",
    "installWheel",
    "isCompiled",
    "sharedTimer",
]
