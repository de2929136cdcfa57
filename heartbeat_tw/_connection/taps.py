# cython: binding=False
"""
Where a monitor sees the traffic, and every patch that it makes.

- A tap stores a timestamp and calls the method that it stands in for.
- On a socket, the taps are on the reactor's own calls. So they go on working when an upgrade
  replaces the protocol, a TLS record that is still arriving counts, and a write counts only when
  the kernel takes it.
- Anywhere else (pipes, SSH channels, transports in memory) they are on `dataReceived` and `write`.
- A tap that someone has kept, or has covered with a patch, goes on passing calls after the end.

Taps run for every message, so they are flat, and load callables into locals, which is faster.
"""

import time
from collections.abc import Callable, Iterable
from typing import Any

from twisted.internet.abstract import FileDescriptor
from twisted.protocols.policies import ProtocolWrapper

from heartbeat_tw._connection.patching import Patch, putBack
from heartbeat_tw._connection.rules import ENDED, NEW
from heartbeat_tw._connection.sending import Sender


class Taps:
    """
    The lowest part of a monitor.

    @ivar transport: What the protocol was given.
    @ivar wire: The transport at the bottom, below TLS and other wrappers.
    @ivar _clock: The timer's `monotonic`. Until there is a timer it is `float`, which gives 0.
    @ivar _pinging: Whatever is written now is a ping.
    @ivar _answering: The next write answers the peer's ping.
    @ivar _wrote: Something was written since the last ping.
    """

    __slots__ = (
        "_answering", "_clock", "_lost", "_onSocket", "_patchedOnce", "_patches", "_pause",
        "_pinging", "_read", "_receiver", "_sender", "_systemTime", "_untouched", "_write",
        "_writeSequence", "_wrote", "lastRead", "lastWrite", "phase", "protocol", "transport",
        "wire",
    )  # fmt: skip

    protocol: Any
    wire: Any

    def __init__(self) -> None:
        self._clear()  # a compiled subclass extends that far more cheaply than it does __init__

    def _clear(self) -> None:
        self.phase = NEW
        self.transport: Any = None
        self.lastRead = self.lastWrite = 0.0
        self._clock: Callable[[], float] = float
        self._systemTime = self._onSocket = False
        self._pinging = self._answering = self._wrote = False
        self._patches: list[Patch] | None = None
        self._patchedOnce: tuple[str, ...] = ()
        self._sender: Sender | None = None

    def _paused(self) -> None:
        """The protocol has stopped reading."""
        raise NotImplementedError

    def _end(self) -> None:
        """The connection is over. This may be called more than once."""
        raise NotImplementedError

    def _detach(self) -> None:
        self._end()
        self._untap()

    def _now(self) -> float:
        return time.monotonic() if self._systemTime else self._clock()

    def patch(self, owner: object, name: str, hook: Callable[..., Any]) -> None:
        """Have `owner.name(*args)` call `hook(original, *args)` until the connection ends."""
        if self.phase is not ENDED:
            if self._patches is None:
                self._patches = []
            self._patches.append(Patch(owner, name, hook))

    def _patchOnce(self, owner: object, name: str, hook: Callable[..., Any]) -> None:
        if name not in self._patchedOnce:
            self._patchedOnce += (name,)
            self.patch(owner, name, hook)

    def _tap(self, protocol: Any, transport: Any) -> None:
        wire = transport
        while isinstance(wire, ProtocolWrapper):
            wire = wire.transport
        self.protocol, self.transport, self.wire = protocol, transport, wire
        if isinstance(wire, FileDescriptor):
            self._onSocket = True
            self._tapSocket(wire)
        else:
            self._receiver = self._currentReceiver()
            self._read = self._standIn(protocol, "dataReceived", self.dataReceived)
            self._lost = self._standIn(protocol, "connectionLost", self.connectionLost)
            self._write = self._standIn(wire, "write", self.write)
            self._writeSequence = self._standIn(wire, "writeSequence", self.writeSequence)
            self._pause = self._standIn(wire, "pauseProducing", self)

    def _tapSocket(self, wire: Any) -> None:
        read, write, pause = wire.doRead, wire.doWrite, wire.stopReading
        try:  # what `_standIn` would find for nearly every socket, without three calls
            self._untouched = wire is read.__self__ is write.__self__ is pause.__self__
        except AttributeError:
            self._untouched = False
        if self._untouched:
            self._read, self._write, self._pause = read.__func__, write.__func__, pause.__func__
            wire.doRead, wire.doWrite, wire.stopReading = self.doRead, self.doWrite, self
        else:
            self._read = self._standIn(wire, "doRead", self.doRead)
            self._write = self._standIn(wire, "doWrite", self.doWrite)
            self._pause = self._standIn(wire, "stopReading", self)

    def _standIn(self, owner: Any, name: str, tap: Any) -> Any:
        """
        Put `tap` in place, and return the original as a function of its owner: unlike a bound
        method, that costs no memory to keep.
        """
        method: Any = getattr(owner, name, None)
        try:
            function = method.__func__
            if method.__self__ is owner and function is getattr(type(owner), name):
                setattr(owner, name, tap)
                return function
        except AttributeError:  # it is no method of the class, or the owner has __slots__
            pass
        self.patch(owner, name, _withoutFirst(tap))
        return _withoutFirst(method)

    def _untap(self) -> None:
        while self._patches:
            self._patches.pop().undo()
        wire = self.wire
        if self._onSocket:
            if self._sender is not None:
                putBack(self.transport, "write", self.writeAtOnce, self._sender.release())
                self._remove(self.transport, ("writeSequence",))
            if self._untouched:
                del wire.doRead, wire.doWrite, wire.stopReading
                self._untouched = False
            else:
                self._remove(wire, ("doRead", "doWrite", "stopReading"))
        else:
            self._remove(self.protocol, ("dataReceived", "connectionLost"))
            self._remove(wire, ("write", "writeSequence", "pauseProducing"))

    def _remove(self, owner: Any, names: tuple[str, ...]) -> None:
        for name in names:
            tap = getattr(owner, name, None)
            if tap is self or getattr(tap, "__self__", None) is self:
                delattr(owner, name)

    def _currentReceiver(self) -> Any:
        """The protocol to which the transport delivers, if it says."""
        if self.transport is not self.wire:
            return self.transport.wrappedProtocol
        return getattr(self.transport, "protocol", None)

    def _disconnecting(self) -> bool:
        wire = self.wire
        if self.transport is not wire and self.transport.disconnecting:
            return True
        if not self._onSocket:
            return getattr(wire, "disconnecting", False) in (True, 1)  # a mock's is neither
        return bool(
            wire.disconnecting
            or getattr(wire, "_aborting", False)
            # After startTLS, only the TLS layer knows.
            or (getattr(wire, "TLS", False) and wire.protocol.disconnecting)
        )

    def __call__(self) -> None:
        """
        The tap on `pauseProducing`, or on a socket's `stopReading`, which is also called when it is
        lost. That the monitor is this tap itself saves a bound method for each connection.
        """
        wire, pause = self.wire, self._pause
        if self._onSocket and wire.disconnected:
            self._detach()
            pause(wire)
        else:
            pause(wire)
            self._paused()

    # On a socket

    def doRead(self) -> Any:
        read = self._read
        self.lastRead = time.monotonic() if self._systemTime else self._now()
        return read(self.wire)

    def doWrite(self) -> Any:
        """The reactor calls this only when the socket has room."""
        write = self._write
        self.lastWrite = time.monotonic() if self._systemTime else self._now()
        return write(self.wire)

    def noteWrite(self) -> None:
        self.lastWrite = time.monotonic() if self._systemTime else self._now()

    def _tapHeartbeats(self) -> None:
        """Have heartbeats sent at once from now on. A connection that carries none is spared it."""
        if self._sender is None and self._onSocket:
            transport = self.transport
            self._sender = Sender(transport, self)
            transport.write = self.writeAtOnce
            self._writeSequence = self._standIn(transport, "writeSequence", self.writeAllAtOnce)

    def writeAtOnce(self, data: bytes) -> None:
        sender = self._sender
        assert sender is not None
        self._wrote = True
        if self._pinging or self._answering:
            self._answering = False
            sender.send(data)
        else:
            write = sender.write
            write(sender.owner, data)

    def writeAllAtOnce(self, data: Iterable[bytes]) -> None:
        assert self._sender is not None
        self._wrote = True
        if (self._pinging or self._answering) and self._sender.isDirect():
            self.writeAtOnce(b"".join(data))
        else:
            self._writeSequence(self.transport, data)

    # Anywhere else

    def dataReceived(self, data: bytes) -> Any:
        read, clock = self._read, self._clock
        if data:  # LineReceiver calls itself with nothing when it is resumed
            self.lastRead = time.monotonic() if self._systemTime else clock()
        return read(self.protocol, data)

    def write(self, data: bytes) -> Any:
        write, clock = self._write, self._clock
        self.lastWrite = time.monotonic() if self._systemTime else clock()
        self._wrote = True
        return write(self.wire, data)

    def writeSequence(self, data: Iterable[bytes]) -> Any:
        self.lastWrite = self._now()
        self._wrote = True
        return self._writeSequence(self.wire, data)

    def connectionLost(self, *args: object, **kwargs: object) -> Any:
        self._end()
        try:
            return self._lost(self.protocol, *args, **kwargs)
        finally:  # afterwards, so that the monitors of one transport leave in reverse order
            self._untap()

    def _followUpgrade(self) -> None:
        """If an upgrade has gone round the taps, tap the new route and start the silence anew."""
        receiver = self._currentReceiver()
        switched = self._receiver is not None and receiver not in (None, self._receiver)
        protocol = receiver if switched else self.protocol
        method = protocol.dataReceived
        if not isinstance(method, Patch) and getattr(method, "__self__", None) is not self:
            self.lastRead = self._now()
            self.patch(protocol, "dataReceived", self._reroutedData)
            self.patch(protocol, "connectionLost", self._reroutedLoss)

    def _reroutedData(self, dataReceived: Callable[[bytes], Any], data: bytes) -> Any:
        if data:
            self.lastRead = self._now()
        return dataReceived(data)

    def _reroutedLoss(self, connectionLost: Callable[..., Any], *args: object) -> Any:
        self._end()
        try:
            return connectionLost(*args)
        finally:
            self._untap()


def _withoutFirst(function: Any) -> Callable[..., Any]:
    return lambda first, *args, **kwargs: function(*args, **kwargs)
