"""
Where a watch sees the traffic.

A tap stores a timestamp and calls the method that it stands in for. These run for every message and
every connection, so they are flat, and load callables into locals, which CPython does faster.
"""

from __future__ import annotations

from collections.abc import Iterable
from types import MethodType
from typing import Any

from twisted.internet.abstract import FileDescriptor
from twisted.protocols.policies import ProtocolWrapper

from heartbeat_tw._connection.patching import Interception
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
    watch.tap(wire)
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

    def borrow(self, owner: object, name: str) -> Any:
        """
        A method that is about to be tapped, as a function of its owner: unlike a bound method, that
        costs no memory to keep. One that was set on the instance is put back at the end.
        """
        method = getattr(owner, name)
        if type(method) is MethodType and method.__self__ is owner:
            return method.__func__
        self.notes.borrowed.append((owner, name, method))
        return lambda owner, *args: method(*args)


class DescriptorWatch(WritingWatch):
    """
    Sees reads on the socket itself. So it goes on working when an upgrade replaces the protocol or
    its methods, and a TLS record that is still arriving counts.
    """

    __slots__ = ()

    hasDescriptor = True
    resumeMethod = "startReading"

    def tap(self, wire: Any) -> None:
        a, b, c, d = wire.doRead, wire.stopReading, wire.write, wire.writeSequence
        try:  # what borrow() would find for nearly every socket, without four calls
            untouched = wire is a.__self__ is b.__self__ is c.__self__ is d.__self__
            self._read, self._pause = a.__func__, b.__func__
            self._write, self._writeSequence = c.__func__, d.__func__
        except AttributeError:
            untouched = False
        if not untouched:
            self._read, self._pause, self._write, self._writeSequence = [
                self.borrow(wire, name)
                for name in ("doRead", "stopReading", "write", "writeSequence")
            ]
        wire.doRead = self.doRead
        wire.stopReading = self.stopReading
        wire.write = self.write
        wire.writeSequence = self.writeSequence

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
        wire = self.wire
        del wire.doRead, wire.stopReading, wire.write, wire.writeSequence
        Watch.end(self)


class ProtocolWatch(WritingWatch):
    """Sees reads as they reach the protocol: for pipes, SSH channels and transports in memory."""

    __slots__ = ("_lost", "_receiver")

    def tap(self, wire: Any) -> None:
        protocol: Any = self.listener
        self._receiver = self._currentReceiver()
        self._read = self.borrow(protocol, "dataReceived")
        self._lost = self.borrow(protocol, "connectionLost")
        self._write = self.borrow(wire, "write")
        self._writeSequence = self.borrow(wire, "writeSequence")
        protocol.dataReceived = self.dataReceived
        protocol.connectionLost = self.connectionLost
        wire.write = self.write
        wire.writeSequence = self.writeSequence
        if hasattr(wire, "pauseProducing"):
            self._pause = self.borrow(wire, "pauseProducing")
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
        return self._gone(self._lost, self.listener, *args, *kwargs.values())

    def end(self) -> None:
        wire = self.wire
        protocol: Any = self.listener
        del protocol.dataReceived, protocol.connectionLost
        for name in "write", "writeSequence", "pauseProducing":
            # The transport may have been handed to a protocol that has taps of its own on it.
            if getattr(getattr(wire, name, None), "__self__", None) is self:
                delattr(wire, name)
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
        try:
            return connectionLost(*args)
        finally:  # afterwards, so that watches on one transport end in the reverse of their order
            if self.listener._idleWatch is self:
                self.end()
