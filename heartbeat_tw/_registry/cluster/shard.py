"""One znode of entries: our copy of it, and the changes that we still have to make to it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from heartbeat_tw._registry.backend import Commit
from heartbeat_tw._registry.cluster.entries import Key, Leave, Voices, decode, encode

# ZooKeeper drops the connection on a request of 1 MiB. A write is a shard and its alerts.
FULL = 300_000  # no new members or records from here on
_BURSTING = 600_000  # no new voices either
_CHANGE_PER_WRITE = 200_000
_ALERT_OVERHEAD = 200


@dataclass(slots=True)
class Intent:
    """An entry is to be rewritten, with our voice as it is by then."""

    fresh: bool = False  # we have heard the member ourselves, which outweighs what others wrote
    leave: Leave | None = None


class Entry(NamedTuple):
    line: bytes
    voices: Voices


class Edit(NamedTuple):
    key: Key
    before: Voices
    after: Voices
    line: bytes


class Shard:
    def __init__(self, number: int) -> None:
        self.name = f"{number:03}"
        self.entries: dict[Key, Entry] = {}
        self.size = 0
        self.version = self.zxid = -1
        self.intents: dict[Key, Intent] = {}
        self.writing: dict[Key, Intent] = {}
        self._commit = Commit()
        self._carried: list[Commit] = []  # finished by the next write that succeeds

    def voices(self, key: Key) -> Voices:
        entry = self.entries.get(key)
        return entry.voices if entry else ()

    def editsIn(self, data: bytes) -> Iterator[Edit]:
        """How `data` differs from our copy. Only the lines that are new get parsed."""
        unseen = {entry.line: key for key, entry in self.entries.items()}
        arrived = {}
        for line in data.splitlines():
            if unseen.pop(line, None) is None:
                key, voices = decode(line)
                arrived[key] = Edit(key, self.voices(key), voices, line)
        yield from arrived.values()
        yield from (Edit(k, self.voices(k), (), b"") for k in unseen.values() if k not in arrived)

    def apply(self, edit: Edit) -> None:
        if edit.after:
            self.entries[edit.key] = Entry(edit.line, edit.after)
        else:
            del self.entries[edit.key]

    def prepare(
        self, rewrite: Callable[[Key, Intent, Voices], Voices]
    ) -> tuple[list[Edit], list[Key]]:
        """Begin a write: its edits, and the members for which there is no room."""
        edits, refused, size, budget = [], [], self.size, _CHANGE_PER_WRITE
        for key in list(self.intents):
            if budget < 0:
                break
            intent = self.writing[key] = self.intents.pop(key)
            line, before = self.entries.get(key, (b"", ()))
            if (after := rewrite(key, intent, before)) != before:
                edit = Edit(key, before, after, encode(key, after) if after else b"")
                growth = len(edit.line) - len(line)
                if intent.fresh and growth > 50 and size > _BURSTING:
                    refused.append(key)
                else:
                    edits.append(edit)
                    size += growth
                    budget -= len(edit.line) + _ALERT_OVERHEAD
        if not self.intents:  # Otherwise all wait for the rest, as they cannot be told apart.
            self._carried.append(self._commit)
            self._commit = Commit()
        return edits, refused

    def dataWith(self, edits: list[Edit]) -> bytes:
        lines = {key: entry.line for key, entry in self.entries.items()}
        lines.update((edit.key, edit.line) for edit in edits)
        return b"\n".join(filter(None, lines.values()))

    def abandonWrite(self) -> None:
        for key, intent in self.writing.items():
            later = self.intents.setdefault(key, intent)
            later.leave = later.leave or intent.leave
            later.fresh = later.fresh or intent.fresh
        self.writing = {}

    def finishWrite(self, error: str | None = None) -> None:
        self.writing = {}
        self._finishCarried(error)

    def _finishCarried(self, error: str | None) -> None:
        carried, self._carried = self._carried, []
        for commit in carried:
            commit.finish(error)

    def release(self) -> None:
        """ZooKeeper is away: keep the intents for its return, and let nobody wait for that."""
        for intent in (*self.intents.values(), *self.writing.values()):
            intent.leave = intent.leave and intent.leave._replace(delayed=True)
        self._carried.append(self._commit)
        self._commit = Commit()
        self._finishCarried(None)

    def commitFor(self, key: Key) -> Commit | None:
        if key in self.intents or key in self.writing:
            return self._commit if self.intents or not self._carried else self._carried[-1]
        return None
