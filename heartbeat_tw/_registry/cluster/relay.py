"""On the daemon that sends the webhooks: moves alerts from ZooKeeper to the outbox."""

import json
from collections import deque
from contextlib import suppress
from typing import Any

from kazoo.exceptions import NoNodeError

from heartbeat_tw._registry.cluster.link import Spell
from heartbeat_tw._registry.outbox import Outbox
from heartbeat_tw._wire.record import toJSON

MAX_NODES = 10_000  # Older ones are left only in the sender's memory.
_PER_NODE = 10_000  # An alert's number is its node's, times this, plus its place in the node.


class Relay:
    def __init__(self, spell: Spell, outbox: Outbox) -> None:
        self._spell = spell
        self._outbox = outbox
        self._folder = f"{spell.root}/alerts"
        self._held: deque[tuple[str, int]] = deque()  # each node that was read, and its last number
        self._newest = ""
        self._saved: dict[str, int] | None = None
        self._stopped = False
        trigger = outbox.onProgress = spell.repeating(self._step)
        self._watch = spell.watch(trigger)
        trigger()

    def stop(self) -> None:
        self._stopped = True
        self._outbox.onProgress = lambda: None
        self._outbox.reset({})

    async def _step(self) -> None:
        spell, outbox = self._spell, self._outbox
        if self._saved is None:
            self._saved = json.loads((await spell.get(self._folder))[0] or b"{}")
            if not self._stopped:
                outbox.reset(self._saved)
        for name in sorted(await spell.children(self._folder, self._watch)):
            if name > self._newest:
                with suppress(NoNodeError):
                    data, _ = await spell.get(f"{self._folder}/{name}")
                    if self._stopped:
                        return
                    alerts = list(
                        enumerate(data.decode().split("\n"), int(name[2:]) * _PER_NODE + 1)
                    )
                    self._newest = name
                    self._held.append((name, alerts[-1][0]))
                    outbox.extend(alerts)
        if not self._stopped:
            await self._tidy()

    async def _tidy(self) -> None:
        cursors, held, done = self._outbox.cursors(), self._held, []
        while held and (held[0][1] <= min(cursors.values()) or len(held) > MAX_NODES):
            done.append(held.popleft()[0])

        def fill(transaction: Any) -> None:
            transaction.set_data(self._folder, toJSON(cursors).encode())
            for name in done:
                transaction.delete(f"{self._folder}/{name}")

        if done or any(cursors[hook] != (self._saved or {}).get(hook, 0) for hook in cursors):
            await self._spell.transact(fill)
            self._saved = cursors
