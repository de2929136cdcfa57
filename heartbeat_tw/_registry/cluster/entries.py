"""A member's entry: its voices, oldest first, and the rules by which they change. No I/O."""

import json
import zlib
from math import inf
from typing import NamedTuple

from heartbeat_tw._registry.member import LONG_TTL
from heartbeat_tw._wire.record import DOWN, STALE, STATES, UP, Record, toJSON

FORMAT = 1
SHARDS = 512

Key = tuple[str, str]


class Voice(NamedTuple):
    """One daemon's verdict."""

    daemon: str
    state: str
    record: Record
    heard: float | None  # epoch seconds; None while the daemon keeps hearing it without writing
    connected: bool  # heard over the line protocol
    conflict: bool


Voices = tuple[Voice, ...]


class Leave(NamedTuple):
    own: bool  # said by the member's own connection
    known: Voices  # the entry as it stood at the time
    delayed: bool = False  # ZooKeeper was away for some time since


def shardOf(key: Key) -> int:
    return zlib.crc32(f"{key[0]}\n{key[1]}".encode()) % SHARDS


def encode(key: Key, voices: Voices) -> bytes:
    return toJSON([*key, voices]).encode()


def decode(line: bytes) -> tuple[Key, Voices]:
    service, id, voices = json.loads(line.decode())
    return (service, id), tuple([Voice(v[0], v[1], Record(*v[2]), *v[3:]) for v in voices])


def voiceOf(daemon: str, voices: Voices) -> Voice | None:
    for voice in voices:
        if voice.daemon == daemon:
            return voice
    return None


def verdict(voices: Voices) -> Voice:
    """The newest of the best voices, in conflict if others vouch for another address."""
    if len(voices) == 1:
        return voices[0]
    best = min(reversed(voices), key=lambda voice: STATES.index(voice.state))
    up = [voice for voice in voices if voice.state == UP]
    addresses = {voice.record.address for voice in up} - {None}
    return best._replace(conflict=len(addresses) > 1 or any(voice.conflict for voice in up))


def withVoice(voices: Voices, daemon: str, mine: Voice | None) -> Voices:
    before = voiceOf(daemon, voices)
    others = tuple([voice for voice in voices if voice is not before])
    if mine is None:
        return others
    if mine.state == UP and (not before or before._replace(conflict=mine.conflict) != mine):
        return (*(voice for voice in others if not _supersedes(mine, voice)), mine)
    if before is None:
        return (mine, *others)
    return tuple([mine if voice is before else voice for voice in voices])


def _supersedes(new: Voice, old: Voice) -> bool:
    """Whether `old` rests on an earlier HTTP beat of the same process, and has nothing to add."""
    if old.connected or old.record.address != new.record.address:
        return False
    if old.heard is not None and new.heard is not None:
        return old.heard <= new.heard
    return old.record != new.record


def afterLeave(voices: Voices, daemon: str, leave: Leave) -> Voices:
    """What outlives a leave: a process that has replaced the one that left."""
    kept, later = [], False
    for voice in voices:
        if voice.daemon == daemon:
            later = True
        elif voice.state == UP and (
            (leave.own and later and voice.connected)
            or (leave.delayed and voice not in leave.known)
        ):
            kept.append(voice)
    return tuple(kept)


def aged(
    voices: Voices, gone: dict[str, float], now: float, retention: float
) -> tuple[Voices, float]:
    """
    Carry on the voices of daemons that are `gone`, each since some time; and say when to next.

    A member gets one more `ttl` in which to turn up elsewhere, or keeps its deadline if known.
    """
    kept: list[Voice] = []
    due = inf
    for place, voice in enumerate(voices):
        if (since := gone.get(voice.daemon)) is not None:
            ttl, heard = voice.record.ttl, since if voice.heard is None else voice.heard
            down = max(heard + ttl, since + min(ttl, LONG_TTL))
            stale = max(heard, since) + (voice.record.stale or inf)
            if voice.state != DOWN and now >= down:
                voice = voice._replace(state=DOWN, heard=heard, conflict=False)
            elif voice.state == UP and now >= stale:
                voice = voice._replace(state=STALE, heard=heard)
            following = {UP: min(stale, down), STALE: down, DOWN: heard + ttl + retention}
            moved = any(later.connected for later in voices[place + 1 :])
            spare = bool(kept) or place + 1 < len(voices)
            if moved or (voice.state == DOWN and (spare or now >= following[DOWN])):
                continue
            due = min(due, following[voice.state])
        kept.append(voice)
    return tuple(kept), due
