"""
What keeps one connection from costing the others, on either port.

A connection does a little work as its input arrives, and the rest in turns with all the others.
It is not read while it has input left, and does no work while its client is not reading. So it
holds one read of input and about as much output, whatever its client does.
"""

from collections import deque
from collections.abc import Callable, Iterator
from math import inf
from typing import Any

from twisted.internet import tcp
from twisted.internet.interfaces import IDelayedCall, IPushProducer
from twisted.internet.protocol import Protocol, connectionDone
from twisted.internet.task import Cooperator
from twisted.logger import Logger
from twisted.python.failure import Failure
from zope.interface import implementer

from heartbeat_tw._connection import IdleStateProtocol
from heartbeat_tw._daemon.access import NOBODY, Grant
from heartbeat_tw._timer import HashedWheelTimer

PATIENCE = 60  # seconds for a client to authenticate, to say anything, or to read what it is sent

_log = Logger(namespace="heartbeat_tw.daemon")


class Turns:
    """Calls that wait their turn. However many there are, they take the time of one job."""

    def __init__(self, cooperator: Cooperator) -> None:
        self._cooperator = cooperator
        self._waiting: deque[Callable[[], object]] = deque()

    def add(self, call: Callable[[], object]) -> None:
        self._waiting.append(call)
        if len(self._waiting) == 1:
            self._cooperator.cooperate(self._run())

    def _run(self) -> Iterator[None]:
        waiting = self._waiting
        while True:
            waiting[0]()  # It stays in the queue meanwhile, so that `add` starts no second job.
            waiting.popleft()
            if not waiting:
                return
            yield None


class Timeout:
    """A limit on a wait for a client, in which our own stalls do not count."""

    __slots__ = ("_call", "_expired", "_since", "_timer", "limit")

    def __init__(self, timer: HashedWheelTimer, expired: Callable[[], object]) -> None:
        self._timer = timer
        self._expired = expired
        self._call: IDelayedCall | None = None
        self._since = 0.0
        self.limit = inf

    def start(self, limit: float) -> None:
        self.limit, self._since = limit, self._timer.monotonic()
        if self._call is None:
            self._call = self._timer.callLater(limit, self._check)
        else:
            self._call.reset(limit)

    def suspend(self) -> None:
        """Cheaper than `cancel`, when `start` is likely to follow."""
        self.limit = inf

    def cancel(self) -> None:
        self.limit = inf
        if self._call is not None:
            self._call.cancel()
            self._call = None

    def _check(self) -> None:
        self._call = None
        left = self._timer.deadlineFor(self._since, self.limit) - self._timer.monotonic()
        if left <= 0:
            self._expired()
        elif left != inf:
            self._call = self._timer.callLater(left, self._check)


@implementer(IPushProducer)
class PacedProtocol(IdleStateProtocol, Protocol):
    """
    A subclass keeps its input in `_unread`, and calls `advance` after any change to its state.

    @ivar blocked: The client is not reading what it is sent.
    @ivar grant: What the client's token allows. The connection ends if that is withdrawn.
    """

    transport: Any
    blocked = False
    grant = NOBODY
    _unread = b""
    _queued = _paused = False
    _unblocking: Timeout | None = None

    def __init__(self, timer: HashedWheelTimer, turns: Turns) -> None:
        self.idleTimer = self.timer = timer
        self._turns = turns

    def _canWork(self) -> bool:
        raise NotImplementedError

    def _work(self) -> None:
        """About a millisecond's worth at most."""
        raise NotImplementedError

    def _mayRead(self) -> bool:
        raise NotImplementedError

    def connectionMade(self) -> None:
        plain = isinstance(self.transport, tcp.Connection)
        self._socket = self.transport.getHandle() if plain else None
        self.transport.registerProducer(self, True)

    def send(self, data: bytes) -> None:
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

    def advance(self) -> None:
        if not self._queued and self._canWork():
            self._queued = True
            self._turns.add(self._takeTurn)
        if self._mayRead() == self._paused:
            self._paused = not self._paused
            (self.transport.pauseProducing if self._paused else self.transport.resumeProducing)()

    def _takeTurn(self) -> None:
        try:
            if self._canWork():
                self._work()
            self._queued = False
            self.advance()
        except Exception:  # As in the reactor's own dispatch, it costs this connection alone.
            _log.failure("a connection failed")
            self.abort()

    def hold(self, grant: Grant) -> None:
        if grant is not self.grant:
            self.grant.holders.discard(self.abort)
            self.grant = grant
            if grant.revocable:
                grant.holders.add(self.abort)

    def pauseProducing(self) -> None:
        if not self.blocked:
            self.blocked = True
            self._unblocking = Timeout(self.timer, self.abort)
            self._unblocking.start(PATIENCE)

    def resumeProducing(self) -> None:
        self.blocked = False
        self.stopProducing()
        self.advance()

    def stopProducing(self) -> None:
        if self._unblocking is not None:
            self._unblocking.cancel()
            self._unblocking = None

    def abort(self) -> None:
        self.transport.abortConnection()

    def connectionLost(self, reason: Failure = connectionDone) -> None:
        self.stopProducing()
        self.hold(NOBODY)
