"""Idle events, ping/pong, failure detectors, closing, TCP keepalive and the endpoint wrapper."""

from heartbeat_tw._connection.detectors import Deadline, MissedPings, PhiAccrual
from heartbeat_tw._connection.heartbeat import HeartbeatProtocol, HeartbeatTimeout
from heartbeat_tw._connection.idle import IdleEvent, IdleState, IdleStateProtocol
from heartbeat_tw._connection.keepalive import TCPKeepalive
from heartbeat_tw._connection.lines import PingPongProtocol
from heartbeat_tw._connection.wrapper import IdleTimeoutFactory

__all__ = [
    "Deadline",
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
]
