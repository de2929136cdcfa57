"""
Whether what was written to a connection is still on its way, and whether it moves.

A frozen process's kernel goes on acknowledging data until its buffer is full, so delivery alone
says nothing about the peer. A *backlog* does: data that had to wait for room moves only when the
peer's process reads. Twisted's own buffer can stand still for minutes while the kernel's drains, so
the kernel is asked where it will tell.
"""

import socket
import struct
import sys
from math import inf
from typing import Any, NamedTuple

LARGE = 32768  # bytes; where the kernel cannot say why data waits, this much is a backlog
TIMEOUTS = 5  # this many retransmissions in a row, 6 s or more, are not just a lost packet


class TCPInfo(NamedTuple):
    """What matters here of Linux's `struct tcp_info`."""

    timeouts: int  # in a row
    segmentSize: int
    unackedSegments: int
    msSinceDataSent: int
    msSinceAck: int
    bytesAcked: int
    bytesUnsent: int
    usAwaitingRoom: int


_TCP_INFO = struct.Struct("=4xB11xI4xI16xI8xI60xQ16xI28xQ")


def _tcpInfo(sock: socket.socket | None) -> TCPInfo | None:
    if sys.platform != "linux" or sock is None:
        return None
    try:
        raw = sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
        info = TCPInfo._make(_TCP_INFO.unpack(raw))
    except (OSError, struct.error):  # a UNIX socket, or a kernel before 4.10
        return None
    return info if info.segmentSize else None  # gVisor answers with zeros


def _queued(sock: socket.socket | None) -> int:
    """The size of a socket's send queue."""
    if sys.platform != "linux" or sock is None:
        return 0
    import fcntl
    import termios

    try:
        return int.from_bytes(fcntl.ioctl(sock, termios.TIOCOUTQ, bytes(4)), sys.byteorder)
    except OSError:
        return 0


class Outflow:
    """
    A `FileDescriptor`'s output as of the latest `sample`, compared with the one before.

    @ivar backlog: Data is waiting for the peer, or the path to it, to make room.
    @ivar pending: Something is undelivered, be it only in flight.
    @ivar stuck: The peer has no room, or has long acknowledged nothing.
    @ivar moved: Something was delivered since the previous sample.
    @ivar delivered: How many bytes that was; 0 where the kernel does not say.
    @ivar drained: A backlog moved since the previous sample, or may have.
    @ivar heldFor: Seconds since the previous sample for which data waited on the peer's reading.
    @ivar stillFor: Seconds since anything last moved; 0 where the kernel does not say.
    """

    __slots__ = (
        "_buffer", "_held", "_position", "backlog", "delivered", "drained", "heldFor", "moved",
        "pending", "stillFor", "stuck",
    )  # fmt: skip

    def __init__(self) -> None:
        self.backlog = self.pending = self.stuck = self.moved = self.drained = False
        self.heldFor = self.stillFor = self.delivered = 0.0
        self._buffer: bytes | None = None
        self._position: float = -inf
        self._held = 0

    def sample(self, wire: Any) -> None:
        hadBacklog, before = self.backlog, self._position
        buffer, offset, fresh = wire.dataBuffer, wire.offset, wire._tempDataLen
        refused = len(buffer) > offset
        sock = getattr(wire, "socket", None)
        if info := _tcpInfo(sock):
            unsent, unacked = info.bytesUnsent, info.unackedSegments
            # Less than a segment, behind data in flight, only waits for Nagle's algorithm.
            waiting = unsent > 0 and (unsent >= info.segmentSize or not unacked)
            self.backlog = refused or waiting
            self.pending = bool(refused or fresh or unsent or unacked)
            self.stuck = (self.backlog and not unacked) or info.timeouts >= TIMEOUTS
            self._position = info.bytesAcked
            self.moved = self._position > before
            self.delivered = self._position - before
            self.stillFor = max(info.msSinceDataSent, info.msSinceAck) / 1e3
            self.heldFor = (info.usAwaitingRoom - self._held) / 1e6
            self._held = info.usAwaitingRoom
            self.drained = self.moved and (hadBacklog or self.backlog)
        else:
            queued = _queued(sock)
            self.stuck = self.backlog = refused or fresh + queued >= LARGE
            self.pending = bool(refused or fresh or queued)
            # Nothing counts the bytes sent, but Twisted makes a new buffer whenever it gets on.
            self._position = offset - queued
            self.moved = buffer is not self._buffer or self._position > before
            self._buffer = buffer
            self.drained = self.moved if hadBacklog else self.backlog
