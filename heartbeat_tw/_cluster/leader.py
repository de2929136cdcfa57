"""One daemon's time as the leader: the core, and the other end of each follower's link."""

from collections.abc import Callable, Iterable
from functools import partial
from math import inf
from typing import Any, NamedTuple

from heartbeat_tw._cluster.coordinator import Connection, Node
from heartbeat_tw._cluster.journal import MAX_SIZE, ZooKeeperJournal
from heartbeat_tw._cluster.link import Link, Message
from heartbeat_tw._cluster.membership import Membership
from heartbeat_tw._cluster.relay import WINDOW, Client, Job, Relay, finish
from heartbeat_tw._cluster.replica import Replica
from heartbeat_tw._cluster.timing import FRESH, LATE, Timing
from heartbeat_tw._cluster.tree import Leader, Peer
from heartbeat_tw._registry.commit import Commit
from heartbeat_tw._registry.core import Core
from heartbeat_tw._registry.errors import Full, Unavailable
from heartbeat_tw._registry.requests import (
    Beat,
    Fail,
    Hold,
    Request,
    SetSchedule,
    Start,
    decodeRequest,
    encodeError,
)
from heartbeat_tw._registry.session import Session
from heartbeat_tw._scheduling import Later
from heartbeat_tw._timer import HashedWheelTimer
from heartbeat_tw._wire.values import BadInput

NO_ZOOKEEPER = "ZooKeeper is not answering"
HELD_UP = "the request was held up on its way, and may be out of date"

MakeCore = Callable[[ZooKeeperJournal], Core]


class Proxies:
    """
    The sessions of one daemon, as the core sees them.

    @param answered: Is given the tickets of requests that are done, and their error if any.
    """

    def __init__(
        self,
        term: "Term",
        hangUp: Callable[[int], object],
        answered: Callable[[list[Any], Exception | None], object],
    ) -> None:
        self._term = term
        self._core = term.core
        self._hangUp = hangUp
        self._answered = answered
        self._sessions: dict[int, Session] = {}
        self._waiting: dict[Commit, list[Any]] = {}

    @property
    def busy(self) -> bool:
        return bool(self._waiting)

    def submit(self, ticket: object, request: Request, number: int, process: str | None) -> None:
        session = self._sessions.get(number)
        if number and session is None:
            session = self._sessions[number] = Session(partial(self._hangUp, number), process)
        try:
            self._term.check(request)
            commit = self._core.submit(request, session)
        except (BadInput, Unavailable) as error:
            self._answered([ticket], error)
            return
        if commit is None:
            self._answered([ticket], None)
        elif commit in self._waiting:
            self._waiting[commit].append(ticket)
        else:
            self._waiting[commit] = [ticket]
            commit.then(lambda: self._answered(self._waiting.pop(commit), commit.error))

    def ping(self, number: int, ago: float) -> None:
        if session := self._sessions.get(number):
            self._core.ping(session, ago)

    def close(self, number: int) -> None:
        if session := self._sessions.pop(number, None):
            self._core.close(session)

    def release(self) -> None:
        sessions, self._sessions = self._sessions, {}
        for session in sessions.values():
            self._core.release(session)


class OwnClients:
    """The `Upstream` of the leader's own clients."""

    def __init__(self, term: "Term", relay: Relay) -> None:
        self.proxies = Proxies(term, relay.hangUp, self._answered)
        self._relay = relay
        self._now = term.timer.monotonic
        self._load = 0

    @property
    def full(self) -> bool:
        return self._load >= WINDOW

    def send(self, job: Job) -> None:
        self._load += job.load
        self.proxies.submit(job, job.request, *job.sender)

    def _answered(self, jobs: list[Job], error: Exception | None) -> None:
        for job in jobs:
            job.error = error
            self._load -= job.load
        self._relay.wake()
        finish(jobs)

    def ping(self, client: Client) -> None:
        self.proxies.ping(client.number, self._now() - client.pinged)

    def close(self, client: Client) -> None:
        self.proxies.close(client.number)


class FollowerLink:
    """
    Each message carries its sender's `time`, and the `echo` of the latest that it has received. So
    each end knows, by its own clock, until when the other could both hear it and be heard.

    @ivar heardAt: The follower has told of all that it had heard by this time.
    """

    def __init__(self, term: "Term", link: Link, hello: Message) -> None:
        self.peer = Peer(*hello["follow"])
        self.link = link
        self.proxies = Proxies(term, self._hangUp, self._answered)
        self.heardAt = term.timer.monotonic()
        self.telling = True
        self._term = term
        self._echo = hello["time"]
        self._next: Message = {}
        self._flush = Later(term.timer)
        link.received, link.lost = self._received, lambda reason: term.drop(self)

    def send(self, payload: bytes = b"", **fields: object) -> None:
        message, self._next = self._next, {}
        self._flush.cancel()
        self.link.send({**message, **fields, **self._term.status(), "echo": self._echo}, payload)

    def end(self) -> None:
        self._flush.cancel()
        self._next = {}
        self.link.close()

    def _add(self, field: str, value: object) -> None:
        if self.link.open:
            self._next.setdefault(field, []).append(value)
            self._flush.soon(self.send)

    def _hangUp(self, number: int) -> None:
        self._add("hangUp", number)

    def _answered(self, tickets: list[int], error: Exception | None) -> None:
        self._add("answers", [tickets, error and encodeError(error)])

    def _received(self, message: Message, payload: bytes) -> None:
        term, proxies = self._term, self.proxies
        if term.resigning:
            return
        self._echo, self.telling = message["time"], message["telling"]
        self.heardAt = max(self.heardAt, message["echo"])
        late = term.timer.monotonic() - self.heardAt > FRESH
        for ticket, number, process, fields in message.get("requests", ()):
            try:
                request = decodeRequest(fields)
                if late and not isinstance(request, Hold):
                    raise Unavailable(HELD_UP)
            except Unavailable as error:
                self._answered([ticket], error)
            else:
                proxies.submit(ticket, request, number, process)
        for number, ago in message.get("pings", ()):
            proxies.ping(number, ago)
        for number in message.get("closed", ()):
            proxies.close(number)
        for ticket, path in message.get("reads", ()):
            term.read(path, partial(self._answerRead, ticket))
        if message.get("goodbye"):
            term.drop(self, gone=True)

    def _answerRead(self, ticket: int, data: bytes | None, failed: bool) -> None:
        if self.link.open:
            self.send(data or b"", read=ticket, found=data is not None, failed=failed)


class _Pauses:
    """
    Beats may have been refused while the leader was not hearing everyone, so verdicts wait as long
    again afterwards. One pause gets `most` such time in all, or repeated trouble would prolong it.
    """

    def __init__(self, most: float) -> None:
        self.paused = False
        self.owed = 0.0
        self._most = most
        self._given = self._at = 0.0
        self._late = self._waiting = False

    def note(self, now: float, late: bool, missing: bool) -> None:
        """A daemon that never comes back is owed nothing: its clients have had time to move."""
        if self._late:
            self.owed += now - self._at
        elif self.paused and not self._waiting:
            self._given += now - self._at
        self._late, self._waiting, self._at = late, late or missing, now
        self.paused = self._waiting or self._given < min(self.owed, self._most)
        if not self.paused:
            self.owed = self._given = 0.0


class _Missing(NamedTuple):
    """A daemon with no link, which may go on vouching for its clients until its lease ends."""

    since: float
    proxies: Proxies | None = None


class Term:
    """
    The core gives no verdict while some daemon may have heard what the core has not: while a link
    is late, or a daemon is missing.

    @param expected: The daemons that may be holding clients.
    @ivar vouchedAt: When there was last proof that no other daemon leads.
    """

    def __init__(
        self,
        leader: Leader,
        membership: Membership,
        replica: Replica,
        timer: HashedWheelTimer,
        timing: Timing,
        makeCore: MakeCore,
        relay: Relay,
        expected: Iterable[Peer],
    ) -> None:
        self.leader = leader
        self.timer = timer
        self.journal = ZooKeeperJournal(leader, membership, replica, self._stored)
        self.core = makeCore(self.journal)
        self.own = OwnClients(self, relay)
        self.followers: dict[str, FollowerLink] = {}
        self.resigning = False
        self.vouchedAt = -inf
        self._membership = membership
        self._replica = replica
        self._timing = timing
        self._missing = dict.fromkeys(expected, _Missing(timer.monotonic()))
        self._suspended = False
        self._pauses = _Pauses(timing.lease)
        self._announced: list[Peer] = []
        self.core.start()

    @property
    def peers(self) -> list[Peer]:
        """The other daemons that may be running."""
        linked = [follower.peer for follower in self.followers.values()]
        return list(dict.fromkeys([*linked, *self._membership.peers.values(), *self._missing]))

    @property
    def busy(self) -> bool:
        return self.own.proxies.busy or any(f.proxies.busy for f in self.followers.values())

    def admit(self, link: Link, hello: Message) -> None:
        follower = FollowerLink(self, link, hello)
        if earlier := self.followers.get(follower.peer.name):
            self.drop(earlier)
        self.followers[follower.peer.name] = follower
        for peer in list(self._missing):
            if peer == follower.peer or (peer.url and peer.url == follower.peer.url):
                self._pauses.owed += self.timer.monotonic() - self._missing[peer].since
                self._release(peer)
        self._pause(late=True)
        follower.send(peers=[self._membership.me, *self.peers])

    def drop(self, follower: FollowerLink, gone: bool = False) -> None:
        del self.followers[follower.peer.name]
        follower.link.abort()
        follower.end()
        if gone:
            follower.proxies.release()
        else:
            self._missing[follower.peer] = _Missing(self.timer.monotonic(), follower.proxies)
            self._pause(late=True)

    def _release(self, peer: Peer) -> None:
        if proxies := self._missing.pop(peer).proxies:
            proxies.release()

    def status(self) -> Message:
        now = self.timer.monotonic()
        return {
            "time": now,
            "number": self._replica.number,
            "confirmed": now - self._membership.confirmedAt,
            "vouched": now - self.vouchedAt,
            "storing": not self._suspended,
        }

    def review(self, telling: bool) -> None:
        now, timing = self.timer.monotonic(), self._timing
        for follower in list(self.followers.values()):
            if now - follower.heardAt > timing.silence:
                self.drop(follower)
        for peer, missing in list(self._missing.items()):
            if now - missing.since > timing.lease:
                self._release(peer)
        late = any(f.telling or now - f.heardAt > LATE for f in self.followers.values())
        self._pause(late or telling or not self._membership.answering)
        if self._suspended == self._membership.answering:
            self._suspended = not self._suspended
            self.core.suspend(NO_ZOOKEEPER) if self._suspended else self.core.resume()
        self.journal.advance()

    def pulse(self) -> None:
        peers = [self._membership.me, *self.peers]
        news = {"peers": peers} if peers != self._announced else {}
        self._announced = peers
        for follower in self.followers.values():
            follower.send(b"", pulse=True, **news)

    def _pause(self, late: bool) -> None:
        was = self._pauses.paused
        self._pauses.note(self.timer.monotonic(), late, bool(self._missing))
        if self._pauses.paused != was:
            self.core.resumeVerdicts() if was else self.core.pauseVerdicts()

    def check(self, request: Request) -> None:
        """What the core cannot know to refuse."""
        if self.resigning:
            raise Unavailable("the daemon is stopping")
        doubt = self.timer.monotonic() - self.vouchedAt
        if doubt > self._timing.doubt and not isinstance(request, Hold):
            raise Unavailable(f"{NO_ZOOKEEPER}, and another daemon may have become the leader")
        registers = self.journal.full and isinstance(request, Beat | Start | Fail | SetSchedule)
        if registers and self._replica.view.roster.get(*request[:2]) is None:
            raise Full(f"the cluster is at its limit of {MAX_SIZE // 10**6} MB")

    def read(self, path: str, answer: Callable[[bytes | None, bool], object]) -> None:
        """For a follower, which may have no connection to ZooKeeper of its own."""

        async def get(connection: Connection) -> None:
            node: Node | None = None
            failed = True
            try:
                node, failed = await connection.get(path), False
            finally:
                answer(node and node.data, failed)

        if recent := self._replica.recent.get(path):
            answer(recent, False)
        elif connection := self._membership.connection:
            self._membership.run(connection, get(connection))
        else:
            answer(None, True)

    def _stored(self, number: int, data: bytes) -> None:
        for follower in self.followers.values():
            follower.send(data, batch=number)

    def end(self, reason: str, goodbye: bool = False) -> None:
        """With `goodbye`, the daemon is stopping, and the next leader need not wait for it."""
        self.journal.close()
        self.core.abandon(reason)
        peers = self.peers if goodbye else [self._membership.me, *self.peers]
        followers, self.followers = self.followers, {}
        for follower in followers.values():
            follower.send(resigned=True, peers=peers)
            follower.end()
