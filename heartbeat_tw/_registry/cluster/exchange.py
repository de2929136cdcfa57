"""Keeps our shards and ZooKeeper's in step, for one spell. Each shard does one thing at a time."""

from __future__ import annotations

import json
import secrets
from functools import partial
from typing import TYPE_CHECKING, Any

from kazoo.exceptions import BadVersionError, NodeExistsError, NoNodeError
from twisted.internet.defer import DeferredSemaphore

from heartbeat_tw._registry.backend import CannotStart
from heartbeat_tw._registry.cluster.entries import FORMAT, SHARDS, verdict
from heartbeat_tw._registry.cluster.link import Spell
from heartbeat_tw._registry.cluster.shard import Edit, Shard
from heartbeat_tw._registry.events import Event, alarming
from heartbeat_tw._registry.member import Member
from heartbeat_tw._registry.outbox import alertText
from heartbeat_tw._wire.record import toJSON

if TYPE_CHECKING:
    from heartbeat_tw._registry.cluster.backend import Cluster

_IN_FLIGHT = 16


async def prepareTree(spell: Spell) -> None:
    """Make the znodes if they are not there, and refuse ones that we do not understand."""
    root = spell.root

    def create(transaction: Any) -> None:
        transaction.create(f"{root}/shards", toJSON({"format": FORMAT}).encode())
        for name in ("daemons", "alerts", *(f"shards/{Shard(n).name}" for n in range(SHARDS))):
            transaction.create(f"{root}/{name}")

    try:
        data, _ = await spell.get(f"{root}/shards")
    except NoNodeError:
        await spell.call(lambda zk: zk.ensure_path_async(root))
        try:
            await spell.transact(create)
            return
        except NodeExistsError:  # Another daemon was quicker.
            data, _ = await spell.get(f"{root}/shards")
    try:
        found = json.loads(data)["format"]
    except (ValueError, TypeError, KeyError):
        raise CannotStart(f"{root}/shards belongs to another program") from None
    if found != FORMAT:
        raise CannotStart(f"{root} is in format {found!r}; this release has format {FORMAT}")


class Exchange:
    def __init__(self, cluster: Cluster, spell: Spell) -> None:
        self._cluster = cluster
        self._spell = spell
        self._turns = DeferredSemaphore(_IN_FLIGHT)
        self._unread = set(cluster.shards)
        self._neverRead = set(cluster.shards)
        self._triggers = {s: spell.repeating(partial(self._step, s)) for s in cluster.shards}
        self._watches = {s: spell.watch(partial(self._outdated, s)) for s in cluster.shards}

    def start(self) -> None:
        for shard in self._cluster.shards:
            self.wake(shard)

    def wake(self, shard: Shard) -> None:
        self._triggers[shard]()

    def _outdated(self, shard: Shard) -> None:
        self._unread.add(shard)
        self.wake(shard)

    def _path(self, shard: Shard) -> str:
        return f"{self._spell.root}/shards/{shard.name}"

    async def _step(self, shard: Shard) -> None:
        await self._turns.acquire()
        if shard in self._unread:
            await self._read(shard)
        await self._write(shard)
        # Later, or a run of shards with nothing to do would nest one call in another.
        self._cluster.registry.timer.callLater(0, self._turns.release)
        if shard.intents:
            self.wake(shard)

    async def _read(self, shard: Shard) -> None:
        self._unread.discard(shard)
        data, stat = await self._spell.get(self._path(shard), self._watches[shard])
        returning = shard in self._neverRead
        if returning or stat.mzxid != shard.zxid:
            for edit in shard.editsIn(data or b""):
                self._cluster.apply(shard, edit)
                self._cluster.heed(shard, edit, returning)
            shard.size, shard.version, shard.zxid = stat.dataLength, stat.version, stat.mzxid
        if returning:
            self._neverRead.discard(shard)
            if not self._neverRead:
                self._cluster.caughtUp()

    async def _write(self, shard: Shard) -> None:
        edits, refused = shard.prepare(self._cluster.rewrite)
        if edits:
            path, data, version = self._path(shard), shard.dataWith(edits), shard.version
            alerts = self._alerts(edits)

            def fill(transaction: Any) -> None:
                transaction.set_data(path, data, version)
                if alerts:  # with the change itself, so that no failure can come between them
                    transaction.create(f"{self._spell.root}/alerts/a-", alerts, sequence=True)

            try:
                stat = (await self._spell.transact(fill))[0]
            except BadVersionError:
                shard.abandonWrite()
                self._unread.add(shard)
                return
            shard.size, shard.version, shard.zxid = stat.dataLength, stat.version, stat.mzxid
            for edit in edits:
                self._cluster.apply(shard, edit)
        for key in refused:
            self._cluster.disown(key)
        shard.finishWrite("the cluster is full" if refused else None)

    def _alerts(self, edits: list[Edit]) -> bytes:
        texts = []
        for key, before, after, _ in edits if self._cluster.peers.sender else ():
            previous = verdict(before).state if before else None
            if after and alarming(previous, (now := verdict(after)).state):
                member = Member(*key, now.record, 0, now.state)
                event = Event(member, previous, self._cluster.registry.timer.seconds())
                texts.append(alertText(event, secrets.token_hex(12)))
        return "\n".join(texts).encode()
