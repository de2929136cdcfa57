"""Telling a connection that is in use from one that carries only heartbeats."""

from collections.abc import Callable
from typing import Any

from heartbeat_tw._connection.patching import Interception


class Usage:
    """
    Calls `used` for any traffic that is not plainly a heartbeat.

    A heartbeat is what `sendPing` writes, the first data after that, or the same bytes as either
    in any direction, which is how the peer's own pings and our pongs look. A doubt counts as use.
    """

    def __init__(self, protocol: Any, used: Callable[[], None]) -> None:
        self._used = used
        self._ping = self._pong = b""
        self._pinging = self._answerDue = False
        self._taps = [
            Interception(protocol, "sendPing", self._sendPing),
            Interception(protocol, "dataReceived", self._dataReceived),
            Interception(protocol.transport, "write", self._write),
            Interception(protocol.transport, "writeSequence", self._writeSequence),
        ]

    def stop(self) -> None:
        while self._taps:
            self._taps.pop().undo()

    def _sendPing(self, sendPing: Callable[[], object]) -> object:
        self._pinging = self._answerDue = True
        try:
            return sendPing()
        finally:
            self._pinging = False

    def _dataReceived(self, dataReceived: Callable[[bytes], object], data: bytes) -> object:
        if data and data != self._ping:
            if self._answerDue:
                self._answerDue, self._pong = False, data
            elif data != self._pong:
                self._used()
        return dataReceived(data)

    def _write(self, write: Callable[[bytes], object], data: bytes) -> object:
        if self._pinging:
            self._ping = data
        elif data != self._pong:
            self._used()
        return write(data)

    def _writeSequence(self, writeSequence: Callable[[Any], object], data: Any) -> object:
        if not self._pinging:
            self._used()
        return writeSequence(data)
