"""The heartbeat suite for Twisted: a timer wheel, idle events, ping/pong and failure detectors."""

from heartbeat_tw._connection.detectors import Deadline, MissedPings, PhiAccrual
from heartbeat_tw._connection.heartbeat import HeartbeatProtocol, HeartbeatTimeout
from heartbeat_tw._connection.idle import IdleEvent, IdleState, IdleStateProtocol
from heartbeat_tw._connection.keepalive import TCPKeepalive
from heartbeat_tw._connection.lines import PingPongProtocol
from heartbeat_tw._connection.wrapper import IdleTimeoutFactory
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
