"""Test idle handlers and heartbeats with no socket, no reactor and no sleep."""

from typing import Any, Generic, TypeVar, cast

from twisted.internet.error import ConnectionAborted, ConnectionDone
from twisted.internet.task import Clock
from twisted.internet.testing import StringTransport
from twisted.logger import LogEvent, globalLogPublisher
from twisted.python.failure import Failure

from heartbeat_tw._timer import HashedWheelTimer

__all__ = ["SimulatedConnection"]

P = TypeVar("P")


class _Transport(StringTransport):
    """Like a socket, it reports a close a moment later, and a polite one only if the peer reads."""

    def __init__(self, connection: "SimulatedConnection[Any]") -> None:
        super().__init__(lenient=True)  # type: ignore[no-untyped-call]
        self._connection = connection

    def loseConnection(self) -> None:
        self.disconnecting = True
        if not self._connection.frozen:
            self._connection.clock.callLater(0, self._connection.disconnect)

    def unregisterProducer(self) -> None:
        self.producer = self.streaming = None  # a socket does not mind if there is none

    def abortConnection(self) -> None:
        self.disconnecting = self.disconnected = True
        self._connection.clock.callLater(0, self._connection.disconnect, ConnectionAborted())


class SimulatedConnection(Generic[P]):
    """
    Connects `protocol` to a peer that your test plays, on a clock that your test moves.

        connection = SimulatedConnection(Chat())
        connection.advance(15)
        assert connection.sent() == b"ping\\r\\n"
        connection.advance(45)
        assert connection.closed

    @param timer: Another connection's `timer`, to put both on one clock.

    @ivar frozen: Set it to play a peer that no longer reads, so that a polite close hangs.
    @ivar reason: The `Failure` that `connectionLost` was given, or None while connected.
    """

    def __init__(self, protocol: P, timer: HashedWheelTimer | None = None) -> None:
        self.protocol = protocol
        self._protocol = cast(Any, protocol)
        self.timer = timer or HashedWheelTimer(tick=0.001, name="simulated", clock=Clock())
        if not isinstance(self.timer.clock, Clock):
            raise TypeError(f"timer must run on a task.Clock, not on {self.timer.clock!r}")
        self.clock: Clock = self.timer.clock
        self.transport = _Transport(self)
        self.frozen = False
        self.reason: Failure | None = None
        self._connected = True
        connectionLost = self._protocol.connectionLost

        def record(reason: Failure) -> None:
            self.reason = reason
            connectionLost(reason)

        self._protocol.connectionLost = record
        self._protocol.idleTimer = self.timer
        self._protocol.makeConnection(self.transport)

    @property
    def closed(self) -> bool:
        """Whether `connectionLost` has been called."""
        return self.reason is not None

    def receive(self, data: bytes) -> None:
        """The peer sends `data`."""
        if not self._connected:
            raise AssertionError(f"the connection is closed: {self.reason}")
        self._protocol.dataReceived(data)
        self.advance(0)

    def sent(self) -> bytes:
        """What the protocol has written since this was last called."""
        data: bytes = self.transport.value()  # type: ignore[no-untyped-call]
        self.transport.clear()  # type: ignore[no-untyped-call]
        return data

    def advance(self, seconds: float) -> None:
        """
        Let time pass, stopping at each timer on the way as a reactor would.

        If a handler fails meanwhile, its exception is raised here, and is also logged.
        """
        clock, failures = self.clock, []

        def observe(event: LogEvent) -> None:
            if event.get("log_namespace", "").startswith("heartbeat_tw") and "log_failure" in event:
                failures.append(event["log_failure"])

        observer: Any = observe
        until = clock.seconds() + seconds
        globalLogPublisher.addObserver(observer)
        try:
            # The margin takes in a timer that rounding has put a hair past the end.
            while clock.calls and (due := clock.calls[0].getTime()) <= until + 1e-9:
                clock.rightNow = max(clock.rightNow, due)
                clock.advance(0)
            clock.rightNow = max(clock.rightNow, until)
        finally:
            globalLogPublisher.removeObserver(observer)
        if failures:
            failures[0].raiseException()

    def stall(self, seconds: float) -> None:
        """Let time pass with this process blocked. Overdue timers run at the next `advance`."""
        self.clock.rightNow += seconds
        self.timer.noteStall(seconds)

    def disconnect(self, reason: Exception | None = None) -> None:
        """The connection ends, by default cleanly."""
        if self._connected:
            self._connected = False
            self._protocol.connectionLost(Failure(reason or ConnectionDone()))
