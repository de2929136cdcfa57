"""Idle timeouts and keepalive for protocols that know nothing of them."""

from typing import Any

from zope.interface import directlyProvides, providedBy

from heartbeat_tw._connection.driver import Driver
from heartbeat_tw._connection.events import IdleEvent
from heartbeat_tw._connection.keepalive import TCPKeepalive
from heartbeat_tw._connection.mixins import IdleStateProtocol, monitorOf
from heartbeat_tw._connection.validation import IDLE_CHECKS
from heartbeat_tw._timer import HashedWheelTimer


class Forwarder:
    """Has every interface and attribute of what it wraps."""

    def __init__(self, wrapped: Any) -> None:
        self._wrapped = wrapped
        directlyProvides(self, providedBy(wrapped))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._wrapped, name)


class _WrapperDriver(Driver):
    def close(self, protocol: Any, transport: Any, reason: Exception | None) -> None:
        wrapped = protocol.wrappedProtocol
        getattr(wrapped, "_heartbeatDriver", Driver()).close(wrapped, transport, reason)


class IdleWrapper(IdleStateProtocol, Forwarder, driver=_WrapperDriver()):
    """Unlike a `ProtocolWrapper`, it is not in the way: the protocol gets the real transport."""

    @property
    def wrappedProtocol(self) -> Any:
        return self._wrapped

    def makeConnection(self, transport: Any) -> None:
        self._wrapped.makeConnection(transport)

    def dataReceived(self, data: bytes) -> Any:
        return self._wrapped.dataReceived(data)

    def connectionLost(self, reason: Any) -> Any:
        return self._wrapped.connectionLost(reason)

    def allIdle(self, event: IdleEvent) -> None:
        monitorOf(self).close()


class IdleTimeoutFactory(Forwarder):
    """
    Wraps any server or client factory, and closes its connections when they go idle.

        endpoint.listen(IdleTimeoutFactory(Site(root), allIdle=60, keepalive=TCPKeepalive()))

    @param readerIdle: Close after this many seconds without a read.
    @param allIdle: Close after this many seconds with neither a read nor a write.
    @param closeGrace: Seconds for which a close may make no progress before it is aborted.
    @param keepalive: Applied to each TCP connection.
    @param timer: The wheel to use; by default, `sharedTimer()`.
    """

    def __init__(
        self,
        wrappedFactory: Any,
        readerIdle: float | None = None,
        allIdle: float | None = None,
        closeGrace: float = IdleStateProtocol.closeGrace,
        keepalive: TCPKeepalive | None = None,
        timer: HashedWheelTimer | None = None,
    ) -> None:
        super().__init__(wrappedFactory)
        self.wrappedFactory = wrappedFactory
        self._settings = {
            "readerIdleTime": readerIdle,
            "allIdleTime": allIdle,
            "closeGrace": closeGrace,
            "tcpKeepalive": keepalive,
            "idleTimer": timer,
        }
        for name, check in IDLE_CHECKS.items():
            check(name.removesuffix("Time"), self._settings.get(name))

    def buildProtocol(self, addr: Any) -> Any:
        protocol = self.wrappedFactory.buildProtocol(addr)
        if protocol is None:
            return None
        wrapper = IdleWrapper(protocol)
        for name, value in self._settings.items():
            setattr(wrapper, name, value)
        return wrapper
