"""What handlers are given, and the reasons for which a connection is dropped."""

from enum import Enum
from typing import NamedTuple

from twisted.internet.error import ConnectionDone, ConnectionLost


class IdleState(Enum):
    """Which way a connection has been silent. The value is the name of the handler."""

    READER_IDLE = "readerIdle"
    WRITER_IDLE = "writerIdle"
    ALL_IDLE = "allIdle"


class IdleEvent(NamedTuple):
    """
    What an idle handler is given.

    @ivar first: True for the first event of this state since there was activity.
    @ivar idleFor: Seconds since that activity.
    """

    state: IdleState
    first: bool
    idleFor: float


class IdleTimeout(ConnectionDone):
    """This end closed the connection because of an idle `event`."""

    def __init__(self, event: IdleEvent) -> None:
        super().__init__(event)
        self.event = event
        self.cause: str = event.state.value
        self.silentFor = event.idleFor

    def __str__(self) -> str:
        return f"The connection was closed as idle: {self.cause} after {self.silentFor:.1f} s."


class HeartbeatTimeout(ConnectionLost):
    """The peer stopped answering."""

    cause = "heartbeat"

    def __init__(self, silentFor: float, detector: object) -> None:
        super().__init__(silentFor, detector)
        self.silentFor = silentFor
        self.detector = detector

    def __str__(self) -> str:
        return (
            f"The peer stopped answering: silent for {self.silentFor:.1f} s,"
            f" and dead by {self.detector!r}."
        )
