"""A service's members as a Directory knows them. No I/O."""

from collections import OrderedDict
from collections.abc import Mapping
from itertools import chain
from operator import attrgetter
from random import shuffle
from typing import Any, NamedTuple

from heartbeat_tw._wire.record import DOWN, FORGOTTEN, LEFT, STALE, STATES, UP
from heartbeat_tw._wire.values import BadInput, shown, splitAddress


class Member(NamedTuple):
    """One member of a service, as it was at one moment."""

    id: str
    state: str
    address: str | None
    meta: Mapping[str, Any]
    ttl: float
    conflict: bool

    @property
    def host(self) -> str | None:
        return splitAddress(self.address)[0] if self.address else None

    @property
    def port(self) -> int | None:
        return splitAddress(self.address)[1] if self.address else None


def memberFrom(fields: Mapping[str, Any]) -> Member:
    """From an entry of a list, or an event."""
    if (state := fields["state"]) not in (*STATES, LEFT, FORGOTTEN):
        raise BadInput(f"unknown state {shown(state)}")
    return Member(
        fields["id"], state, fields["address"], fields["meta"], fields["ttl"], fields["conflict"]
    )


class View:
    """A change, a look-up by id and a pick each take constant time."""

    def __init__(self) -> None:
        self.byId: dict[str, Member] = {}
        self._turns: dict[str, OrderedDict[str, Member]] = {s: OrderedDict() for s in STATES}
        self._lists: dict[tuple[str, ...], tuple[Member, ...]] = {}

    def apply(self, member: Member) -> bool:
        """Whether that made a difference."""
        id, earlier = member.id, self.byId.get(member.id)
        listed = member.state in self._turns
        if member == earlier or not (earlier or listed):
            return False
        if earlier is not None and earlier.state != member.state:
            del self._turns[earlier.state][id]
        if listed:
            self.byId[id] = self._turns[member.state][id] = member
        else:
            del self.byId[id]
        self._lists.clear()
        return True

    def replace(self, members: Mapping[str, Member]) -> list[Member]:
        """Take a whole new list, and give the differences."""
        known = self.byId
        changes = [member for id, member in members.items() if known.get(id) != member]
        shuffle(changes)  # or clients that start together would all pick in the same order
        changes += [
            member._replace(state=FORGOTTEN if member.state == DOWN else LEFT)
            for id, member in known.items()
            if id not in members
        ]
        return [member for member in changes if self.apply(member)]

    def count(self, state: str) -> int:
        return len(self._turns[state])

    def members(self, states: tuple[str, ...]) -> tuple[Member, ...]:
        if states not in self._lists:
            if unknown := [state for state in states if state not in STATES]:
                raise ValueError(f"a state is 'up', 'stale' or 'down', not {shown(unknown[0])}")
            members = chain.from_iterable(self._turns[state].values() for state in set(states))
            self._lists[states] = tuple(sorted(members, key=attrgetter("id")))
        return self._lists[states]

    def pick(self) -> Member | None:
        turns = self._turns[UP] or self._turns[STALE]
        for id in turns:
            turns.move_to_end(id)
            return turns[id]
        return None
