"""Announce members to a registry, discover them, and hold connections to peers that are alive."""

from heartbeat_tw.client._announcer import Announcer
from heartbeat_tw.client._directory import Directory
from heartbeat_tw.client._errors import NoLiveMember, NoLivePeer, NotRunning, Refused
from heartbeat_tw.client._members import Member
from heartbeat_tw.client._pool import PeerPool

__all__ = [
    "Announcer",
    "Directory",
    "Member",
    "NoLiveMember",
    "NoLivePeer",
    "NotRunning",
    "PeerPool",
    "Refused",
]
