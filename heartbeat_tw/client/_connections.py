"""Making connections, and seeing every one of them closed."""

from collections.abc import Callable
from typing import Any

from twisted.internet.abstract import isIPAddress, isIPv6Address
from twisted.internet.defer import Deferred, maybeDeferred, succeed
from twisted.internet.endpoints import HostnameEndpoint, TCP4ClientEndpoint, TCP6ClientEndpoint
from twisted.internet.protocol import Factory
from twisted.python.failure import Failure

from heartbeat_tw._connection import IdleStateProtocol
from heartbeat_tw._connection.patching import Interception
from heartbeat_tw._scheduling import Later, Waiters
from heartbeat_tw._timer import HashedWheelTimer


def hostEndpoint(reactor: Any, host: str, port: int) -> Any:
    """`HostnameEndpoint` would queue for a resolver thread even with nothing to resolve."""
    if isIPAddress(host):
        return TCP4ClientEndpoint(reactor, host, port)
    if isIPv6Address(host):
        return TCP6ClientEndpoint(reactor, host, port)
    return HostnameEndpoint(reactor, host, port)


def within(seconds: float, timer: HashedWheelTimer, connecting: Deferred[Any]) -> Deferred[Any]:
    """Like `addTimeout`, except that a stall of this process starts the time again."""
    alarm, late = Later(timer), False

    def ring(stalledFor: float) -> None:
        nonlocal late
        if late := stalledFor == timer.stalledFor:
            connecting.cancel()
        else:
            alarm.set(seconds, ring, timer.stalledFor)

    def settled(result: object) -> object:
        alarm.cancel()
        if late and isinstance(result, Failure):
            raise TimeoutError(f"no connection within {seconds:.3g} s")
        return result

    alarm.set(seconds, ring, timer.stalledFor)
    return connecting.addBoth(settled)


def close(protocol: IdleStateProtocol) -> None:
    """Close politely, and abort once that has made no progress for `closeGrace`."""
    if (watch := protocol._idleWatch) is not None:
        watch.expectClose()
        protocol._closeWatched()


def usable(protocol: IdleStateProtocol) -> bool:
    """Whether it is connected, and nobody has begun to close it."""
    watch = protocol._idleWatch
    return watch is not None and watch.usable()


class Building(Factory):
    """A quiet factory made of a function."""

    noisy = False

    def __init__(self, build: Callable[[Any], Any]) -> None:
        self._build = build

    def buildProtocol(self, addr: Any) -> Any:
        return self._build(addr)


class Connections:
    """The attempts and connections of one owner."""

    def __init__(self) -> None:
        self._attempts: set[Deferred[Any]] = set()
        self._open: dict[int, IdleStateProtocol] = {}  # a user's protocol need not be hashable
        self._closed: Waiters[None] = Waiters()

    def connect(
        self, endpoint: Any, build: Callable[[Any], Any], lost: Callable[[Any, Failure], None]
    ) -> Deferred[Any]:
        """Gives what `build` made, once it is connected. `lost` follows its `connectionLost`."""
        outcome: object = None

        def tracked(addr: Any) -> Any:
            protocol = build(addr)

            def makeConnection(original: Callable[[Any], object], transport: Any) -> None:
                nonlocal outcome
                making.undo()
                outcome = self._open[id(protocol)] = protocol
                try:
                    original(transport)
                except Exception:  # with which an endpoint would never fire
                    outcome = Failure()
                    close(protocol)

            def connectionLost(original: Callable[[Failure], object], reason: Failure) -> None:
                losing.undo()
                try:
                    original(reason)
                finally:
                    self._open.pop(id(protocol), None)
                    lost(protocol, reason)
                    if not self._open:
                        self._closed.fire(None)

            making = Interception(protocol, "makeConnection", makeConnection)
            losing = Interception(protocol, "connectionLost", connectionLost)
            return protocol

        def settled(result: object) -> object:
            self._attempts.discard(attempt)
            return result if isinstance(result, Failure) else outcome

        attempt: Deferred[Any] = maybeDeferred(endpoint.connect, Building(tracked))
        self._attempts.add(attempt)
        return attempt.addBoth(settled)

    def close(self) -> Deferred[None]:
        """Fires when no attempt or socket is left."""
        for attempt in list(self._attempts):
            attempt.cancel()
        for protocol in list(self._open.values()):
            close(protocol)
        return self._closed.add() if self._open else succeed(None)
