"""Lists as JSON. Each is made by a generator that yields often, so that no beat waits for it."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from itertools import islice
from json.encoder import encode_basestring as quoted
from urllib.parse import quote, urlencode

from heartbeat_tw._registry.core import Registry
from heartbeat_tw._registry.member import Member
from heartbeat_tw._registry.roster import Roster
from heartbeat_tw._wire.record import STATES, toJSON

PAGE = 1000
MAX_PAGE = 10_000
MAX_PAGE_SIZE = 2_000_000  # characters, after which a page ends early
_OVERVIEW_MEMBERS = 200
_OVERVIEW_EVENTS = 30
_SLICE = 250

Job = Generator[None, None, str]


def silence(registry: Registry, member: Member) -> float | None:
    heard = registry.backend.lastHeard(member)
    return None if heard is None else max(0, registry.now() - heard)


def memberText(member: Member, silentFor: float | None) -> str:
    return (
        f'{{"service":{quoted(member.service)},"id":{quoted(member.id)},"state":"{member.state}",'
        f'{member.record.fields()},"conflict":{"true" if member.conflict else "false"},'
        f'"silentFor":{"null" if silentFor is None else format(silentFor, ".3f")}}}'
    )


def _texts(registry: Registry, members: Sequence[Member]) -> list[str]:
    return [memberText(member, silence(registry, member)) for member in members]


def _slices(view: Roster, name: str, after: str = "") -> Iterator[list[Member]]:
    """A service's members in order of id. It may change freely between slices."""
    while (service := view.services.get(name)) and (
        ids := list(islice(service.ids.irange(after, inclusive=(False, True)), _SLICE))
    ):
        after = ids[-1]
        yield [service.members[id] for id in ids]


def _status(registry: Registry, revision: str) -> str:
    return f'"revision":{quoted(revision)},"outOfDate":{toJSON(registry.backend.outOfDate)}'


def page(
    registry: Registry, service: str, states: Sequence[str], limit: int, query: Mapping[str, str]
) -> Job:
    """
    Every page of a list carries the revision from before its first, so a watch from there repeats
    whatever changed in between. An event holds the whole member, which makes a repeat harmless.
    """
    revision = query.get("revision") or registry.log.revision(registry.log.end)
    texts: list[str] = []
    following, last, size = None, "", 0
    for members in _slices(registry.backend.view, service, query.get("after", "")):
        members = [member for member in members if member.state in states]
        room = limit - len(texts) if size < MAX_PAGE_SIZE else 0
        if taken := members[:room]:
            texts += _texts(registry, taken)
            last, size = taken[-1].id, size + sum(map(len, texts[-len(taken) :]))
        if len(members) > room:
            rest = urlencode({**query, "revision": revision, "after": last})
            following = f"/v1/services/{quote(service, safe='')}?{rest}"
            break
        yield None
    status = _status(registry, revision)
    return f'{{"members":[{",".join(texts)}],{status},"next":{toJSON(following)}}}'


def services(registry: Registry) -> Job:
    revision = registry.log.revision(registry.log.end)
    everyone = sorted(registry.backend.view.services.items())
    texts = []
    for start in range(0, len(everyone), _SLICE):
        rows = [{"name": name, **each.counts} for name, each in everyone[start : start + _SLICE]]
        texts.append(toJSON(rows)[1:-1])
        yield None
    return f'{{"services":[{",".join(texts)}],{_status(registry, revision)}}}'


def overview(registry: Registry, wanted: str) -> Job:
    """What the status page shows: totals, the worst members that match, and recent events."""
    view, log, words = registry.backend.view, registry.log, wanted.casefold().split()
    found: dict[str, list[str]] = {kind: [] for kind in ("down", "conflict", "stale", "up")}

    def matches(*fields: str | None) -> bool:
        text = " ".join(filter(None, fields)).casefold()
        return all(word in text for word in words)

    for name, service in sorted(view.services.items()):
        for members in _slices(view, name):
            needed = {k for k, texts in found.items() if len(texts) < _OVERVIEW_MEMBERS}
            if not any(service.counts.get(kind, service.conflicts) for kind in needed):
                break
            for m in members:
                kind = "conflict" if m.conflict and m.state != "down" else m.state
                if kind in needed and (
                    not words or matches(name, m.id, m.state, kind, m.record.address, m.record.meta)
                ):
                    found[kind] += _texts(registry, [m])
            yield None

    texts = [text for texts in found.values() for text in texts]
    recent = reversed(log.after(max(log.start, log.end - 1000), 1000))
    events = (e for e in recent if matches(e.service, e.id, e.state, e.record.address))
    summary = {
        "counts": {state: sum(s.counts[state] for s in view.services.values()) for state in STATES},
        "more": len(texts) >= _OVERVIEW_MEMBERS,
        "outOfDate": registry.backend.outOfDate,
        "problem": registry.backend.problem,
    }
    return (
        f'{toJSON(summary)[:-1]},"members":[{",".join(texts[:_OVERVIEW_MEMBERS])}],'
        f'"events":[{",".join(f"{{{e.fields()}}}" for e in islice(events, _OVERVIEW_EVENTS))}]}}'
    )
