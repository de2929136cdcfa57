"""`--reactor=wheel`, for twistd, twist and trial."""

from twisted.application.reactors import Reactor

wheel = Reactor(
    "wheel",
    "heartbeat_tw._timer.reactor",
    "The platform's default reactor, with a timer wheel behind callLater.",
)
