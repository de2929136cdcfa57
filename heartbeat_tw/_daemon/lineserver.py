"""
The line protocol's server.

Replies wait in `_replies`, where a `Commit` stands for an `ok` that is not durable yet. No more
requests are handled while too many wait there.
"""

import re
from collections import deque

from twisted.internet.interfaces import IHalfCloseableProtocol
from twisted.internet.protocol import connectionDone
from twisted.python.failure import Failure
from zope.interface import implementer

from heartbeat_tw._daemon.access import NOBODY, Access
from heartbeat_tw._daemon.pacing import PATIENCE, PacedProtocol, Timeout, Turns
from heartbeat_tw._registry.backend import Commit, Unavailable
from heartbeat_tw._registry.core import Registry
from heartbeat_tw._registry.member import Session
from heartbeat_tw._wire import lines
from heartbeat_tw._wire.lines import OK, PING, PONG, errorLine
from heartbeat_tw._wire.values import BadInput, shown

_AT_ONCE = 256  # bytes of a read that is handled without waiting for a turn
_SLICE = 2048  # bytes that are handled in a turn
_MAX_UNACKNOWLEDGED = 10_000

# A web page can make a browser send any lines here, but only after an HTTP or TLS preamble.
_BROWSER = re.compile(rb"\x16\x03|host:|[a-z]+ (/|\S+ HTTP/)", re.IGNORECASE)


@implementer(IHalfCloseableProtocol)
class LineServer(PacedProtocol):
    """
    @ivar _quick: Nothing is waiting, so a lone ping can be answered with no more ado.
    @ivar _ending: No more input is taken, and it closes once every reply is sent.
    """

    readerIdleTime = PATIENCE

    def __init__(self, registry: Registry, access: Access, turns: Turns) -> None:
        super().__init__(registry.timer, turns)
        self._registry = registry
        self._access = access
        self._session = Session(self._hangUp)
        self._cutter = lines.LineCutter()
        self._replies: deque[bytes | Commit] = deque()
        self._patience: float = PATIENCE
        self._authenticating: Timeout | None = None
        self._awaited: Commit | None = None
        self._quick = self._ending = False

    def connectionMade(self) -> None:
        super().connectionMade()
        self.hold(self._access.grantFor(b"") or NOBODY)
        if self.grant is NOBODY:
            self._authenticating = Timeout(self.timer, self._hangUp)
            self._authenticating.start(PATIENCE)

    def dataReceived(self, data: bytes) -> None:
        if data == PING and self._quick:
            self._registry.ping(self._session)
            self.send(PONG)
        elif not self._ending:
            self._unread += data
            if len(self._unread) <= _AT_ONCE and self._canWork():
                self._work()
            self.advance()

    def _canWork(self) -> bool:
        return bool(self._unread) and not self.blocked and len(self._replies) < _MAX_UNACKNOWLEDGED

    def _mayRead(self) -> bool:
        return not self._unread

    def _work(self) -> None:
        data, self._unread = self._unread[:_SLICE], self._unread[_SLICE:]
        reply = self._replies.append
        for line in self._cutter.feed(data):
            try:
                if answer := self._handle(line):
                    reply(answer)
            except Unavailable as error:
                reply(_refusal(error))
            except BadInput as error:
                if _BROWSER.match(line):
                    error = _Fatal("this port speaks the line protocol, not HTTP or TLS")
                reply(_refusal(error))
                if isinstance(error, _Fatal):
                    self._ending, self._unread, self._cutter = True, b"", lines.LineCutter()
                    return
            if not self._session.open:
                return

    def _handle(self, line: bytes) -> bytes | Commit | None:
        command, arguments = lines.splitCommand(line)
        registry = self._registry
        if not command:
            return None
        if command == "auth":
            return self._authenticate(arguments)
        if self.grant is NOBODY:
            raise BadInput("this daemon needs a token: send auth TOKEN first")
        if command == "beat":
            self.grant.checkWrite()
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
            self.grant.checkWrite()
            return registry.leave(*lines.parseBye(arguments), self._session) or OK
        raise BadInput(f"unknown command {shown(command)}; expected auth, beat, ping or bye")

    def _authenticate(self, token: str) -> bytes:
        grant = self._access.grantFor(token.encode())
        if grant is None:
            raise _Fatal("wrong token")
        self.hold(grant)
        self._stopAuthenticating()
        return OK

    def _stopAuthenticating(self) -> None:
        if self._authenticating is not None:
            self._authenticating.cancel()
            self._authenticating = None

    def advance(self) -> None:
        if not self._session.open:
            return
        self._sendReplies()
        super().advance()
        waiting = self._unread or self._replies
        if self._ending and not waiting:
            if self._cutter.rest.strip():
                self.send(errorLine("the last line has no line ending, so it may be cut"))
            self._hangUp()
        else:
            hindered = waiting or self.blocked or self.grant is NOBODY
            self._quick = not hindered and self._cutter.betweenLines()

    def _sendReplies(self) -> None:
        replies, ready = self._replies, []
        while replies:
            reply = replies[0]
            if isinstance(reply, Commit):
                if not reply.done:
                    if reply is not self._awaited:
                        self._awaited = reply
                        reply.then(self.advance)
                    break
                reply = errorLine(lines.TRY_AGAIN + reply.error) if reply.error else OK
            ready.append(reply)
            replies.popleft()
        if ready:
            self.send(b"".join(ready))

    def pauseProducing(self) -> None:
        self._quick = False
        super().pauseProducing()

    def readConnectionLost(self) -> None:
        """`echo beat web a | nc -N` closes its side at once, and still expects the reply."""
        self._ending = True
        self.advance()

    def writeConnectionLost(self) -> None:
        self._hangUp()

    def _hangUp(self) -> None:
        if self._session.open:
            self._end()
            self.transport.unregisterProducer()
            self.transport.loseConnection()
            self.setIdleTimes(reader=1)  # The mixin sees a close through when it next looks.

    def abort(self) -> None:
        self._end()
        super().abort()

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        self._end()
        super().connectionLost(reason)

    def _end(self) -> None:
        self._ending, self._quick, self._unread = True, False, b""
        self._stopAuthenticating()
        if self._session.open:
            self._registry.close(self._session)


class _Fatal(BadInput):
    """The connection ends with this error."""


def _refusal(error: Exception) -> bytes:
    return errorLine(f"{lines.TRY_AGAIN}{error}" if isinstance(error, Unavailable) else error)
