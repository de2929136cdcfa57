"""Declares `twistd heartbeat`."""

from twisted.application.service import ServiceMaker

heartbeat = ServiceMaker(
    "Heartbeat registry",
    "heartbeat_tw._daemon.options",
    "A registry that nodes beat to and clients ask who is alive.",
    "heartbeat",
)
