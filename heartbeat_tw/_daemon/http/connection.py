"""
One client's connection to the HTTP port.

It has at most one request at a time, and looks at the next only when that one is answered and the
client is reading. Whatever it waits for from the client has a deadline, which only progress moves.
"""

from collections.abc import Callable
from enum import Enum
from math import inf

from twisted.internet.interfaces import IProtocol
from twisted.internet.protocol import connectionDone
from twisted.python.failure import Failure

from heartbeat_tw._daemon.http.message import MAX_HEAD, Body, Head, Refused
from heartbeat_tw._daemon.http.request import MAX_BODY, Request
from heartbeat_tw._daemon.pacing import PATIENCE, PacedProtocol, Timeout, Turns
from heartbeat_tw._timer import HashedWheelTimer

ARRIVAL = 15  # seconds for a head that has begun to arrive, or for the next `MAX_BODY` of a body
_LINGER = 1


class _Phase(Enum):
    IDLE = "waits for a request"
    HEAD = "waits for the rest of a head"
    ANSWERING = "has a request"
    LINGERING = "discards a request that was answered before its end"
    CLOSING = "waits for the last answer to be read"
    OVER = "has closed, or belongs to another protocol"


IDLE, HEAD, ANSWERING, LINGERING, CLOSING, OVER = _Phase


class HTTPConnection(PacedProtocol):
    _phase = IDLE
    _request: Request | None = None
    _successor: IProtocol | None = None
    _searched = 0  # bytes of `_unread` that hold no end of a head

    def __init__(
        self, timer: HashedWheelTimer, turns: Turns, handle: Callable[[Request], None]
    ) -> None:
        super().__init__(timer, turns)
        self._handle = handle

    def connectionMade(self) -> None:
        super().connectionMade()
        self._timeout = Timeout(self.timer, self._timedOut)
        self._timeout.start(PATIENCE)

    def dataReceived(self, data: bytes) -> None:
        if self._successor is not None:
            self._successor.dataReceived(data)
        elif self._phase in (IDLE, HEAD, ANSWERING):
            self._unread += data
            if self._canWork() and not self._queued:
                self._work()
            self.advance()

    def _canWork(self) -> bool:
        if self.blocked:
            return False
        if (request := self._request) is None:
            return len(self._unread) > self._searched
        return bool(request.pieces or (request.reader and self._unread))

    def _mayRead(self) -> bool:
        return len(self._unread) == self._searched

    def _work(self) -> None:
        request = self._request
        try:
            if request is None:
                if request := self._nextRequest():
                    self._handle(request)
            elif request.pieces:
                next(request.pieces, None)
            else:
                self._receiveBody(request)
        except Exception as error:
            (request or self._unreadable()).fail(error)

    def _nextRequest(self) -> Request | None:
        data, head = self._unread.lstrip(b"\r\n"), Head()
        end = data.find(b"\r\n\r\n", max(0, self._searched - 3), MAX_HEAD) + 4
        if end < 4:
            if len(data) >= MAX_HEAD:
                raise Refused(431, f"the request's head is longer than {MAX_HEAD} bytes")
            self._unread, self._searched = data, len(data)
            if data and self._phase is IDLE:
                head.parse(data)  # What is not HTTP at all is told so at once.
                self._enter(HEAD, ARRIVAL)
            return None
        head.parse(data[:end])
        data, body = data[end:], None
        if b"content-length" in head.headers or b"transfer-encoding" in head.headers:
            body = Body(head.headers)
            data = body.take(data)
        self._unread, self._searched = data, 0
        self._phase = ANSWERING
        self._timeout.suspend()
        self._request = Request(self, head, body)
        return self._request

    def _unreadable(self) -> Request:
        """Stands for a request that could not be parsed, and whose end is therefore unknown."""
        self._request = Request(self, Head(), Body({b"content-length": b"1"}))
        return self._request

    def _receiveBody(self, request: Request) -> None:
        assert request.incoming and request.reader
        self._unread = request.incoming.take(self._unread)
        if request.incoming.complete or len(request.incoming.received) > MAX_BODY:
            reader, request.reader = request.reader, None
            self._timeout.suspend()
            reader.callback(None)

    def advance(self) -> None:
        if self._phase is OVER:
            return
        if self._request and self._request.reader and self._timeout.limit == inf:
            self._timeout.start(ARRIVAL)
        super().advance()

    def answered(self) -> None:
        request = self._request
        assert request is not None
        self._request = None
        if not request.arrived:
            # Closing on unread input resets the connection, and the answer could be lost with it.
            self._unread, self._searched = b"", 0
            self._enter(LINGERING, _LINGER)
        elif request.head.keepAlive:
            self._enter(IDLE, PATIENCE)
        else:
            self._close()
        request.end()
        self.advance()

    def switch(self, protocol: IProtocol) -> None:
        early, self._unread = self._unread, b""
        self.advance()
        self._leave()
        self.transport.unregisterProducer()
        self._successor = protocol
        protocol.makeConnection(self.transport)
        if early:
            protocol.dataReceived(early)

    def _enter(self, phase: _Phase, limit: float) -> None:
        self._phase = phase
        self._timeout.start(limit)

    def _timedOut(self) -> None:
        if self._phase is CLOSING:
            self.abort()
        elif self._phase in (HEAD, ANSWERING):
            late = Refused(408, f"the request did not arrive within {ARRIVAL} s")
            (self._request or self._unreadable()).fail(late)
        else:
            self._close()

    def _close(self) -> None:
        self._unread, self._searched = b"", 0
        self._enter(CLOSING, PATIENCE)
        self.advance()  # A TLS close is finished by reading.
        self.transport.unregisterProducer()
        self.transport.loseConnection()

    def resumeProducing(self) -> None:
        super().resumeProducing()
        if self._request and self._request.onResume:
            self._request.onResume()

    def abort(self) -> None:
        self._leave()
        super().abort()

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        self._leave()
        super().connectionLost(reason)
        if successor := self._successor:
            self._successor = None
            successor.connectionLost(reason)

    def _leave(self) -> None:
        if self._phase is not OVER:
            self._phase, self._unread, self._searched = OVER, b"", 0
            self._timeout.cancel()
            del self._timeout  # It refers back to this.
            request, self._request = self._request, None
            if request is not None:
                request.end()
