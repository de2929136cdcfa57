"""One client's order of preference among peers, by rendezvous hashing."""

from collections.abc import Iterator
from hashlib import blake2b
from typing import Any, NamedTuple

from sortedcontainers import SortedList


class Candidate(NamedTuple):
    """Sorts best first. `target` is an endpoint, or a Directory's member."""

    stale: bool
    score: bytes
    id: str
    name: str
    target: Any


class Ranking:
    """
    A peer's place depends only on the client's key and the peer's id. So clients differ, and a peer
    that comes or goes changes nothing else in anyone's order. Stale peers come after all others.
    """

    def __init__(self, key: str) -> None:
        self._key = key
        self._byId: dict[str, Candidate] = {}
        self._order: SortedList[Candidate] = SortedList()

    def __iter__(self) -> Iterator[Candidate]:
        return iter(self._order)

    def __len__(self) -> int:
        return len(self._byId)

    def get(self, id: str) -> Candidate | None:
        return self._byId.get(id)

    def put(self, id: str, name: str, target: Any, stale: bool = False) -> None:
        self.remove(id)
        score = blake2b(f"{self._key}\n{id}".encode(), digest_size=8).digest()
        self._byId[id] = candidate = Candidate(stale, score, id, name, target)
        self._order.add(candidate)

    def remove(self, id: str) -> Candidate | None:
        if (candidate := self._byId.pop(id, None)) is not None:
            self._order.remove(candidate)
        return candidate
