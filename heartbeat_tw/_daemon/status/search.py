"""
Finds the members, outages and changes that match a filter.

Each search is a generator that yields often, so that no ping waits for it. The registry may
change at any yield.
"""

from collections import Counter
from collections.abc import Generator
from itertools import chain
from typing import NamedTuple, TypeVar

from heartbeat_tw._daemon.listing import slices, troubled
from heartbeat_tw._daemon.status.filter import CONDITIONS, Filter, Members, condition, select
from heartbeat_tw._registry.entries import MemberEntry, Outage
from heartbeat_tw._registry.events import Event
from heartbeat_tw._registry.roster import Roster, Service
from heartbeat_tw._registry.view import View
from heartbeat_tw._wire.record import UP

_SLICE = 500
_RECENT_EVENTS = 2000
_RANKS = {name: rank for rank, name in enumerate(CONDITIONS)}

T = TypeVar("T")
Search = Generator[bytes, None, T]
"""It yields empty bytes, which is how a streamed answer gives up its turn."""


class Summary(NamedTuple):
    """A service's members by condition, and how many of them match."""

    name: str
    counts: Counter[str]
    matched: int


class MemberSearch:
    """Counts every match, and keeps the first `wanted`: whole ids, the worst, then by name."""

    def __init__(self, roster: Roster, filter: Filter, wanted: int) -> None:
        self._roster = roster
        self._filter = filter
        self._wanted = wanted
        self._named: Members = []
        self._troubled: list[tuple[int, float, str, str, MemberEntry]] = []
        self._healthy: Members = []

    def found(self) -> Members:
        troubled = [ranked[-1] for ranked in sorted(self._troubled)]
        everyone = chain(self._named, troubled, self._healthy)
        return list({(m.service, m.id): m for m in everyone}.values())[: self._wanted]

    def run(self, only: str | None) -> Search[list[Summary]]:
        """Sums up every service, and searches them all or `only` one."""
        summaries = []
        for name in sorted(self._roster.services):
            if service := self._roster.services.get(name):
                summaries.append((yield from self._service(service, only in (None, name))))
            yield b""
        return summaries

    def _service(self, service: Service, searched: bool) -> Search[Summary]:
        counts = Counter({UP: len(service.members) - len(service.troubled)})
        matched = 0
        for members in troubled(service):
            counts.update(map(condition, members))
            if searched:
                matched += self._addTroubled(self._matching(service, members))
            yield b""
        if searched:
            named = [service.members[id] for id in self._filter.ids if id in service.members]
            self._named += self._matching(service, named)
            if UP in self._filter.conditions:
                matched += yield from self._addHealthy(service)
        return Summary(service.name, counts, matched)

    def _matching(self, service: Service, members: Members) -> Members:
        conditions = self._filter.conditions
        if len(conditions) < len(CONDITIONS):
            members = [member for member in members if condition(member) in conditions]
        return select(self._filter.termsFor(service.name), members) if members else []

    def _addTroubled(self, members: Members) -> int:
        kept = self._troubled
        kept += [(_RANKS[condition(m)], -m.since, m.service, m.id, m) for m in members]
        if len(kept) > 2 * self._wanted:
            kept.sort()
            del kept[self._wanted :]
        return len(members)

    def _addHealthy(self, service: Service) -> Search[int]:
        terms, matched = self._filter.termsFor(service.name), 0
        for members in slices(self._roster, service.name):
            room = self._wanted - len(self._healthy)
            if room <= 0 and not terms:
                return len(service.members) - len(service.troubled)
            members = [m for m in select(terms, members) if m.state == UP and not m.conflict]
            self._healthy += members[: max(room, 0)]
            matched += len(members)
            yield b""
        return matched


def outages(view: View, filter: Filter, service: str | None, wanted: int) -> Search[list[Outage]]:
    """Newest first."""
    found: list[Outage] = []
    after = None
    while True:
        page, after = view.history.page(service, None, after, _SLICE)
        found += [
            o for o in page if filter.matches(o.service, o.id, view.roster.get(o.service, o.id))
        ]
        if after is None or len(found) >= wanted:
            return found[:wanted]
        yield b""


def changes(
    view: View, filter: Filter, service: str | None, wanted: int
) -> Search[list[tuple[int, Event]]]:
    """The newest of the recent events, each with its position in the log."""
    log, found = view.log, []
    start = max(log.start, log.end - _RECENT_EVENTS)
    for position, event in reversed(list(enumerate(log.after(start, _RECENT_EVENTS), start))):
        member = event.member
        if service in (None, member.service) and filter.matches(member.service, member.id, member):
            found.append((position, event))
            if len(found) == wanted:
                break
        yield b""
    return found
