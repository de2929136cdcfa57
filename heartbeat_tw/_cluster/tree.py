"""
The cluster's znodes, in format 2.

    shards            {"format": 2}. Format 1 keeps its version here, so its daemons stay out.
    leader            Who leads. The znode's version is the epoch, which every write checks.
    challenge         Not empty while a daemon is waiting for the leader to show that it runs.
    running/NAME      Ephemeral: how to reach a daemon, and the time by its clock.
    journal           The `Head`.
    journal/NUMBER    A batch.
    snapshots/KEY-N   A part of the view as it was after some batch.

Batches and parts are the core's lines of JSON, compressed with zlib. All else is a JSON object.
"""

import json
import secrets
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from heartbeat_tw._cluster.coordinator import Create, Node, Operation, Unusable

FORMAT = 2
MARKER, LEADER, CHALLENGE, RUNNING = "shards", "leader", "challenge", "running"
JOURNAL, SNAPSHOTS = "journal", "snapshots"

PART = 200_000  # characters, so that even in UTF-8 it is within ZooKeeper's 1 MiB for a request


class Peer(NamedTuple):
    """
    @ivar name: Random, and new for each run.
    @ivar url: Of its HTTP port; None if the others cannot reach that.
    @ivar proxied: That port expects HAProxy's PROXY header.
    """

    name: str
    url: str | None
    proxied: bool = False


class Leader(NamedTuple):
    """
    @ivar cluster: Random, and new whenever the znodes are made.
    @ivar peer: None when the last leader has resigned.
    """

    cluster: str
    epoch: int
    peer: Peer | None

    def encode(self) -> bytes:
        return encode({"cluster": self.cluster, "peer": self.peer and self.peer._asdict()})

    @classmethod
    def decode(cls, node: Node) -> "Leader":
        fields = json.loads(node.data)
        peer = fields["peer"] and named(Peer, fields["peer"])
        return cls(fields["cluster"], node.version, peer)


class Head(NamedTuple):
    """
    @ivar key: Names the latest snapshot, which has `parts` parts and follows batch `number`.
    @ivar size: The characters in that snapshot.
    @ivar weight: That of all batches up to `number`; see `weigh`.
    @ivar oldest: The first batch that has not been deleted.
    """

    key: str = ""
    parts: int = 0
    number: int = 0
    size: int = 0
    weight: int = 0
    oldest: int = 1

    def encode(self) -> bytes:
        return encode(self._asdict())

    @classmethod
    def decode(cls, data: bytes | None) -> "Head":
        head: Head = named(cls, json.loads(required(JOURNAL, data)))
        return head


def newTree(head: Head) -> list[Operation]:
    """All but the marker and the snapshots, which a migration has before the rest."""
    return [
        Create(LEADER, Leader(newName(), 0, None).encode()),
        Create(CHALLENGE),
        Create(RUNNING),
        Create(JOURNAL, head.encode()),
    ]


def newName() -> str:
    return secrets.token_hex(6)


def batchPath(number: int) -> str:
    return f"{JOURNAL}/{number}"


def partPath(key: str, index: int) -> str:
    return f"{SNAPSHOTS}/{key}-{index}"


def weigh(lines: list[str]) -> int:
    """What a batch costs to keep and to read. A znode costs something, however little it holds."""
    return max(sum(map(len, lines)), 4096)


def inParts(lines: Iterable[str]) -> Iterator[list[str]]:
    part: list[str] = []
    size = 0
    for line in lines:
        part.append(line)
        if (size := size + len(line)) >= PART:
            yield part
            part, size = [], 0
    if part:
        yield part


def pack(lines: list[str]) -> bytes:
    return zlib.compress("\n".join(lines).encode(), 1)


def unpack(data: bytes) -> list[str]:
    try:
        return zlib.decompress(data).decode().split("\n")
    except (zlib.error, UnicodeDecodeError) as error:
        raise Unusable(f"the journal in ZooKeeper is corrupt ({error})") from None


def encode(fields: dict[str, Any]) -> bytes:
    return json.dumps(fields, separators=(",", ":")).encode()


def named(kind: Any, fields: dict[str, Any]) -> Any:
    """A NamedTuple from those of `fields` that this release knows."""
    return kind(**{name: fields[name] for name in kind._fields if name in fields})


def required(path: str, found: Any) -> Any:
    if found is None:
        raise Unusable(f"the cluster's znode {path} has been deleted")
    return found
