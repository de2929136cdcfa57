"""The other daemons, and what can be learnt from them when ZooKeeper does not answer."""

from collections.abc import Callable, Iterable

from twisted.internet.defer import Deferred
from twisted.internet.error import ConnectionRefusedError as PortClosed

from heartbeat_tw._cluster.link import Dialer
from heartbeat_tw._cluster.tree import Leader, Peer

_REMEMBERED = 32
_TIMEOUT = 1.0
_MAY_RETURN = 600  # seconds


class Peers:
    """
    A daemon that has stopped is still asked, as the next run at its URL may become the leader. For
    `_MAY_RETURN` its silence counts as any other's, and after that as a machine that has gone.

    @ivar expected: Those that may be running.
    """

    def __init__(self, me: Peer, dialer: Dialer, now: Callable[[], float]) -> None:
        self.expected: list[Peer] = []
        self._me = me
        self._dialer = dialer
        self._now = now
        self._seen: dict[str, Peer] = {}
        self._expectedAt: dict[str | None, float] = {}

    def expect(self, peers: Iterable[Peer]) -> None:
        self._expectedAt.update((peer.url, self._now()) for peer in self.expected)
        self.expected = [peer for peer in dict.fromkeys(peers) if peer != self._me]
        for peer in self.expected:
            if peer.url and peer.url != self._me.url:
                self._seen.pop(peer.url, None)
                self._seen[peer.url] = peer
        while len(self._seen) > max(_REMEMBERED, len(self.expected)):
            self._expectedAt.pop(self._seen.pop(next(iter(self._seen))).url, None)

    async def survey(
        self, leader: Leader, leading: bool, found: Callable[[Leader], object]
    ) -> bool:
        """
        Whether it is sure that no other daemon leads, or is about to. `found` is told at once of
        any leader after `leader`.
        """
        expected = {peer.url for peer in self.expected}
        expected.update(u for u, at in self._expectedAt.items() if self._now() - at < _MAY_RETURN)

        async def ask(peer: Peer) -> bool:
            try:
                link, greeting = await self._dialer.dial(peer, _TIMEOUT)
            except Exception as error:  # Each layer of the connection has its own.
                return isinstance(error, PortClosed) or peer.url not in expected
            link.abort()
            theirs = greeting.leader
            if theirs is None:
                return not greeting.zookeeper
            if theirs.cluster != leader.cluster:
                if greeting.name != peer.name:  # The URL has gone to another cluster.
                    return True
                if greeting.zookeeper:
                    found(theirs)
                return False
            if theirs.epoch > leader.epoch:
                found(theirs)
                return False
            return not greeting.zookeeper and (leading or not greeting.led)

        asking = [Deferred.fromCoroutine(ask(peer)) for peer in self._seen.values()]
        return all([await answer for answer in asking])
