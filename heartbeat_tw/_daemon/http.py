"""
HTTP plumbing: bounded requests in, JSON out.

This sits on twisted.web's channel and request, without `Site`: its resource tree, sessions and
access log would cost more than a beat does.
"""

from collections.abc import Callable, Mapping
from io import BytesIO
from string import punctuation
from typing import Any
from urllib.parse import parse_qsl, quote_from_bytes, unquote

from twisted.internet.protocol import ServerFactory
from twisted.logger import Logger
from twisted.web import http

from heartbeat_tw._connection import IdleStateProtocol
from heartbeat_tw._daemon.lineserver import PATIENCE
from heartbeat_tw._registry.backend import Full, Unavailable
from heartbeat_tw._timer import HashedWheelTimer
from heartbeat_tw._wire.record import toJSON
from heartbeat_tw._wire.values import BadInput

MAX_BODY = 16384
JSON = b"application/json"
_LINGER = 1.0

_log = Logger(namespace="heartbeat_tw.http")


class Refused(Exception):
    def __init__(self, code: int, reason: str, headers: Mapping[bytes, bytes] = {}) -> None:
        super().__init__(reason)
        self.code = code
        self.headers = headers


class Request(http.Request):
    channel: Any
    content: Any

    def gotLength(self, length: int | None) -> None:
        self.content = BytesIO()
        self._checkSize(length or 0)

    def handleContentChunk(self, data: bytes) -> None:
        self.content.write(data)
        self._checkSize(self.content.tell())

    def _checkSize(self, size: int) -> None:
        if size > MAX_BODY:
            self.requestHeaders.removeHeader(b"Expect")
            self.channel.refuse(413, f"the body is longer than {MAX_BODY} bytes")

    def requestReceived(self, command: bytes, path: bytes, version: bytes) -> None:
        self.method, self.uri, self.clientproto = command, path, version
        self.path, _, self._query = path.partition(b"?")
        if self.channel.refused:
            return
        try:
            self.channel.handle(self)
        except BadInput as error:
            self.fail(400, error)
        except Unavailable as error:
            self.unavailable(error)
        except Refused as error:
            for name, value in error.headers.items():
                self.setHeader(name, value)
            self.fail(error.code, error)
        except Exception:
            _log.failure("a request failed")
            self.fail(500, "the daemon failed; its log has the details")

    def segments(self) -> list[str]:
        try:
            parts = self.path.decode().removesuffix("/").split("/")[1:]
            return [unquote(part, errors="strict") for part in parts]
        except UnicodeDecodeError:
            raise BadInput("the path is not UTF-8") from None

    def query(self) -> list[tuple[str, str]]:
        try:
            return parse_qsl(self._query.decode(), keep_blank_values=True, errors="strict")
        except UnicodeDecodeError:
            raise BadInput("the query is not UTF-8") from None

    def gone(self) -> bool:
        return bool(self._disconnected)

    def begin(self, kind: bytes) -> None:
        set = self.responseHeaders.setRawHeaders
        set(b"Content-Type", [kind])
        if self.method != b"PUT":
            set(b"Cache-Control", [b"no-store"])
            set(b"X-Content-Type-Options", [b"nosniff"])

    def respond(self, body: bytes, kind: bytes = JSON) -> None:
        if not self.gone():
            self.begin(kind)
            self.responseHeaders.setRawHeaders(b"Content-Length", [b"%d" % len(body)])
            self.write(body)
            self.finish()

    def respondJSON(self, text: str) -> None:
        self.respond(f"{text}\n".encode())

    def fail(self, code: int, reason: object) -> None:
        self.setResponseCode(code)
        self.respond(_errorBody(reason))

    def unavailable(self, reason: object) -> None:
        self.setHeader(b"Retry-After", b"1")
        self.fail(507 if isinstance(reason, Full) else 503, reason)


class Channel(IdleStateProtocol, http.HTTPChannel):
    allIdleTime = PATIENCE
    requestFactory = Request
    refused = False
    transport: Any

    def __init__(self, timer: HashedWheelTimer, handle: Callable[[Request], None]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.idleTimer = self._timer = timer
        self.handle = handle

    def allIdle(self, event: object) -> None:
        self.loseConnection()

    def lineReceived(self, line: bytes) -> None:
        if not self.requests and not line.isascii():  # curl sends a query as it was typed
            line = quote_from_bytes(line, punctuation + " ").encode()
        super().lineReceived(line)  # type: ignore[no-untyped-call]

    def lineLengthExceeded(self, line: bytes) -> None:
        self.refuse(431, f"the request line or a header is longer than {self.MAX_LENGTH} bytes")

    def _respondToBadRequestAndDisconnect(self) -> None:
        self.refuse(400, f"not well-formed HTTP/1.1, or over {self.totalHeadersSize} bytes of head")

    def refuse(self, code: int, reason: str) -> None:
        """Answer a request that will not be read to its end."""
        if self.refused:
            return
        self.refused, body = True, _errorBody(reason)
        headers = [(b"Content-Type", JSON), (b"Content-Length", b"%d" % len(body))]
        status = http.RESPONSES.get(code, b"Refused")
        self.writeHeaders(b"HTTP/1.1", b"%d" % code, status, [*headers, (b"Connection", b"close")])
        self.write(body)
        # Closing on unread input resets the connection, and the answer could be lost with it.
        self.setRawMode()
        self._timer.callLater(_LINGER, self.loseConnection)

    def rawDataReceived(self, data: bytes) -> None:
        if not self.refused:
            super().rawDataReceived(data)


class HTTPServerFactory(ServerFactory):
    noisy = False

    def __init__(self, timer: HashedWheelTimer, handle: Callable[[Request], None]) -> None:
        self._timer = timer
        self._handle = handle

    def logPrefix(self) -> str:
        return "HTTP"

    def buildProtocol(self, addr: object) -> Channel:
        return Channel(self._timer, self._handle)


def _errorBody(reason: object) -> bytes:
    return f"{toJSON({'error': str(reason)})}\n".encode()
