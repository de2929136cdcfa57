"""
The line protocol's server.

Requests wait in `_lines` and replies in `_replies`, where a `Commit` stands for an `ok` that is
not durable yet. Reading is paused while either is backed up, so both are bounded.
"""

import re
from collections import deque
from collections.abc import Iterator
from typing import Any

from twisted.internet import tcp
from twisted.internet.interfaces import IDelayedCall, IHalfCloseableProtocol, IPushProducer
from twisted.internet.protocol import Protocol, ServerFactory
from zope.interface import implementer

from heartbeat_tw._connection import IdleStateProtocol
from heartbeat_tw._daemon.access import Access
from heartbeat_tw._registry.backend import Commit, Unavailable
from heartbeat_tw._registry.core import Registry
from heartbeat_tw._registry.member import Session
from heartbeat_tw._wire import lines
from heartbeat_tw._wire.lines import OK, PING, PONG, errorLine
from heartbeat_tw._wire.values import BadInput, shown

PATIENCE = 60  # seconds for a client to authenticate, to say anything, or to read a reply
_SLICE = 100  # requests that one connection may have handled before others get a turn
_MAX_UNACKNOWLEDGED = 10_000

# A web page can make a browser send any lines here, but only after an HTTP or TLS preamble.
_BROWSER = re.compile(rb"\x16\x03|host:|[a-z]+ (/|\S+ HTTP/)", re.IGNORECASE)


@implementer(IHalfCloseableProtocol, IPushProducer)
class LineServer(IdleStateProtocol, Protocol):
    readerIdleTime = PATIENCE
    transport: Any

    def __init__(self, registry: Registry, access: Access) -> None:
        self.idleTimer = registry.timer
        self._registry = registry
        self._access = access
        self._session = Session(self._hangUp)
        self._cutter = lines.LineCutter()
        self._lines: deque[bytes] = deque()
        self._replies: deque[bytes | Commit] = deque()
        self._patience: float = PATIENCE
        self._authDue: IDelayedCall | None = None
        self._readDue: IDelayedCall | None = None
        self._awaited: Commit | None = None
        self._quick = self._working = self._ending = self._paused = False

    def connectionMade(self) -> None:
        plain = isinstance(self.transport, tcp.Connection)
        self._socket = self.transport.getHandle() if plain else None
        self.transport.registerProducer(self, True)
        if self._access.token:
            self._authDue = self._registry.timer.callLater(PATIENCE, self._hangUp)

    def dataReceived(self, data: bytes) -> None:
        if data == PING and self._quick:
            self._registry.ping(self._session)
            self._send(PONG)
        elif not self._ending:
            self._lines.extend(self._cutter.feed(data))
            if not self._working:
                self._handleSome()
            self._settle()

    def _settle(self) -> None:
        """Send what can be sent, and bring reading and working in line with the backlog."""
        if not self._session.open:
            return
        replies, ready = self._replies, []
        while replies:
            reply = replies[0]
            if isinstance(reply, Commit):
                if not reply.done:
                    if reply is not self._awaited:
                        self._awaited = reply
                        reply.then(self._settle)
                    break
                reply = errorLine(lines.TRY_AGAIN + reply.error) if reply.error else OK
            ready.append(reply)
            replies.popleft()
        if ready:
            self._send(b"".join(ready))

        if self._ending and not self._lines and not replies:
            self._hangUp()
            return
        if self._canWork() and not self._working:
            self._working = True
            self._registry.cooperator.cooperate(self._work())
        paused = bool(self._lines) or self._backedUp()
        if paused != self._paused and not self._ending:
            self._paused = paused
            (self.transport.pauseProducing if paused else self.transport.resumeProducing)()
        self._quick = not (paused or replies or self._ending or self._authDue)
        self._quick = self._quick and self._cutter.betweenLines()

    def _backedUp(self) -> bool:
        return self._readDue is not None or len(self._replies) > _MAX_UNACKNOWLEDGED

    def _canWork(self) -> bool:
        return bool(self._lines) and not self._backedUp()

    def _work(self) -> Iterator[None]:
        while self._canWork():
            self._handleSome()
            self._settle()
            yield None
        self._working = False

    def _handleSome(self) -> None:
        waiting, reply = self._lines, self._replies.append
        for _ in range(_SLICE):
            if not waiting:
                return
            line = waiting.popleft()
            try:
                if answer := self._handle(line):
                    reply(answer)
            except Unavailable as error:
                reply(errorLine(f"{lines.TRY_AGAIN}{error}"))
            except BadInput as error:
                if _BROWSER.match(line):
                    reply(self._last("this port speaks the line protocol, not HTTP or TLS"))
                else:
                    reply(errorLine(error))

    def _handle(self, line: bytes) -> bytes | Commit | None:
        command, arguments = lines.splitCommand(line)
        registry = self._registry
        if not command:
            return None
        if command == "auth":
            return self._authenticate(arguments)
        if self._authDue:
            raise BadInput("this daemon needs a token: send auth TOKEN first")
        if command == "beat":
            service, id, change = lines.parseBeat(arguments)
            member = registry.beat(service, id, change, self._session)
            if member.record.ttl * 2 > self._patience:
                self._patience = member.record.ttl * 2
                self.setIdleTimes(reader=self._patience)
            return registry.backend.commitFor(service, id, member) or OK
        if command == "ping":
            if arguments:
                raise BadInput("ping takes no arguments")
            registry.ping(self._session)
            return PONG
        if command == "bye":
            return registry.leave(*lines.parseBye(arguments), self._session) or OK
        raise BadInput(f"unknown command {shown(command)}; expected auth, beat, ping or bye")

    def _authenticate(self, token: str) -> bytes:
        if self._access.token and not self._access.accepts(token.encode()):
            return self._last("wrong token")
        _cancel(self._authDue)
        self._authDue = None
        return OK

    def _last(self, reason: str) -> bytes:
        self._ending = True
        self._lines.clear()
        return errorLine(reason)

    def _send(self, data: bytes) -> None:
        # write() waits for the reactor to find the socket writable, which costs more than the
        # rest of a ping. On a plain socket with nothing buffered, the order is safe without that.
        transport = self.transport
        if self._socket and not (transport._tempDataLen or transport.dataBuffer):
            try:
                sent = self._socket.send(data)
            except OSError:  # full or broken, and write() deals with both
                sent = 0
            if sent == len(data):
                return
            data = data[sent:]
        transport.write(data)

    def pauseProducing(self) -> None:
        self._quick = False
        if self._readDue is None:
            self._readDue = self._registry.timer.callLater(PATIENCE, self._hangUp)

    def resumeProducing(self) -> None:
        _cancel(self._readDue)
        self._readDue = None
        self._settle()

    def stopProducing(self) -> None:
        self._end()

    def readConnectionLost(self) -> None:
        """`echo beat web a | nc -N` closes its side at once, and still expects the reply."""
        if self._cutter.rest.strip():
            self._replies.append(errorLine("the last line has no line ending, so it may be cut"))
        self._ending = True
        self._settle()

    def writeConnectionLost(self) -> None:
        self._hangUp()

    def _hangUp(self) -> None:
        if self._session.open:
            self._end()
            self.transport.unregisterProducer()
            self.transport.loseConnection()
            self.setIdleTimes(reader=1)  # The mixin sees a close through when it next looks.

    def connectionLost(self, reason: object = None) -> None:
        self._end()

    def _end(self) -> None:
        self._ending, self._quick = True, False
        self._lines.clear()
        _cancel(self._authDue)
        _cancel(self._readDue)
        if self._session.open:
            self._registry.close(self._session)


class LineServerFactory(ServerFactory):
    noisy = False

    def __init__(self, registry: Registry, access: Access) -> None:
        self._registry = registry
        self._access = access

    def logPrefix(self) -> str:
        return "The line protocol"

    def buildProtocol(self, addr: object) -> LineServer:
        return LineServer(self._registry, self._access)


def _cancel(call: IDelayedCall | None) -> None:
    if call is not None and call.active():
        call.cancel()
