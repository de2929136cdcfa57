"""
Where a watch sees the traffic.

A tap stores a timestamp and calls the method that it stands in for. These run for every message and
every connection, so they are flat, and load callables into locals, which CPython does faster.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from twisted.internet.abstract import FileDescriptor
from twisted.protocols.policies import ProtocolWrapper

from heartbeat_tw._connection.patching import Interception, restore, unbound
from heartbeat_tw._connection.watch import Watch


def tap(listener: Any, transport: Any) -> Watch:
    """A watch on `transport`, not yet started."""
    wire = transport
    while isinstance(wire, ProtocolWrapper):
        wire = wire.transport
    watch = DescriptorWatch() if isinstance(wire, FileDescriptor) else ProtocolWatch()
    watch.listener = listener
    watch.transport = transport
    watch.wire = wire
    watch.now = float
    watch.call = watch._notes = None
    watch._write = unbound(wire, wire.write)
    watch._writeSequence = unbound(wire, wire.writeSequence)
    wire.write = watch.write
    wire.writeSequence = watch.writeSequence
    watch.tapReading()
    return watch


class WritingWatch(Watch):
    """Writes are seen on the wire, whatever it is."""

    __slots__ = ("_pause", "_read", "_write", "_writeSequence")

    _pause: Any
    _read: Any
    _write: Any
    _writeSequence: Any

    def write(self, data: bytes) -> Any:
        now, write = self.now, self._write
        self.lastWrite = now()
        return write(self.wire, data)

    def writeSequence(self, data: Iterable[bytes]) -> Any:
        now, writeSequence = self.now, self._writeSequence
        self.lastWrite = now()
        return writeSequence(self.wire, data)

    def untapWriting(self) -> None:
        restore(self.wire, "write", self._write)
        restore(self.wire, "writeSequence", self._writeSequence)


class DescriptorWatch(WritingWatch):
    """
    Sees reads on the socket itself. So it goes on working when an upgrade replaces the protocol or
    its methods, and a TLS record that is still arriving counts.
    """

    __slots__ = ()

    hasDescriptor = True
    resumeMethod = "startReading"

    def tapReading(self) -> None:
        wire = self.wire
        self._read = unbound(wire, wire.doRead)
        self._pause = unbound(wire, wire.stopReading)
        wire.doRead = self.doRead
        wire.stopReading = self.stopReading

    def doRead(self) -> Any:
        now, read = self.now, self._read
        self.lastRead = now()
        return read(self.wire)

    def stopReading(self) -> None:
        """A descriptor calls this when it is paused, and also when it is lost."""
        wire, pause = self.wire, self._pause
        if self.listener._idleWatch is not self:
            pause(wire)
        elif wire.disconnected:
            self.end()
            pause(wire)
        else:
            pause(wire)
            self.paused()

    def end(self) -> None:
        self.untapWriting()
        restore(self.wire, "doRead", self._read)
        restore(self.wire, "stopReading", self._pause)
        Watch.end(self)


class ProtocolWatch(WritingWatch):
    """Sees reads as they reach the protocol: for pipes, SSH channels and transports in memory."""

    __slots__ = ("_lost", "_receiver")

    def tapReading(self) -> None:
        wire = self.wire
        protocol: Any = self.listener
        self._receiver = self._currentReceiver()
        self._read = unbound(protocol, protocol.dataReceived)
        self._lost = unbound(protocol, protocol.connectionLost)
        protocol.dataReceived = self.dataReceived
        protocol.connectionLost = self.connectionLost
        self._pause = None
        if hasattr(wire, "pauseProducing"):
            self._pause = unbound(wire, wire.pauseProducing)
            wire.pauseProducing = self.pauseProducing

    def dataReceived(self, data: bytes) -> Any:
        now, read = self.now, self._read
        if data:  # LineReceiver calls itself with nothing when it is resumed
            self.lastRead = now()
        return read(self.listener, data)

    def pauseProducing(self) -> None:
        self._pause(self.wire)
        if self.listener._idleWatch is self:
            self.paused()

    def connectionLost(self, *args: object, **kwargs: object) -> Any:
        lost = self._lost
        if self.listener._idleWatch is self:
            self.end()
        return lost(self.listener, *args, *kwargs.values())

    def end(self) -> None:
        self.untapWriting()
        restore(self.listener, "dataReceived", self._read)
        restore(self.listener, "connectionLost", self._lost)
        if self._pause is not None:
            restore(self.wire, "pauseProducing", self._pause)
        Watch.end(self)

    def _currentReceiver(self) -> Any:
        """The protocol to which the transport delivers, if it says."""
        transport = self.transport
        if transport is not self.wire:
            return transport.wrappedProtocol
        return getattr(transport, "protocol", None)

    def inspect(self) -> None:
        """If an upgrade has gone round the taps, tap the new route and start the silence anew."""
        receiver = self._currentReceiver()
        switched = self._receiver is not None and receiver not in (None, self._receiver)
        protocol: Any = receiver if switched else self.listener
        method = protocol.dataReceived
        tapped = isinstance(method, Interception) or getattr(method, "__self__", None) is self
        if not tapped:
            self.lastRead = self.now()
            for name, hook in ("dataReceived", self._reroutedData), ("connectionLost", self._gone):
                self.notes.interceptions.pop(name, None)
                self.intercept(protocol, name, hook)
        super().inspect()

    def _reroutedData(self, dataReceived: Any, data: bytes) -> Any:
        if data:
            self.lastRead = self.now()
        return dataReceived(data)

    def _gone(self, connectionLost: Any, *args: object) -> Any:
        if self.listener._idleWatch is self:
            self.end()
        return connectionLost(*args)
