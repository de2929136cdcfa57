"""Which daemons are running, which of them lead, and which are gone."""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Protocol

from kazoo.exceptions import NoNodeError
from twisted.internet.defer import Deferred

from heartbeat_tw._registry.cluster.link import Spell
from heartbeat_tw._wire.record import toJSON


class Prober(Protocol):
    def url(self) -> str | None:
        """Where other daemons can ask this one whether it is running."""

    def answers(self, url: str, name: str) -> Deferred[bool]:
        """Whether the daemon of that name answers there."""


class Peers:
    """
    A daemon with no session may only be cut off from ZooKeeper, and still be hearing its members.
    So it counts as gone only once it does not answer directly either.
    """

    def __init__(self, name: str, hasWebhooks: bool, prober: Prober, now: Callable[[], float]):
        self.name = name
        self.leader: str | None = None  # the longest running: it speaks for those that are gone
        self.sender: str | None = None  # the longest running with webhooks
        self.gone: dict[str, float] = {}  # since when, in epoch seconds; kept by the leader
        self._hasWebhooks = hasWebhooks
        self._prober = prober
        self._now = now
        self._running: set[str] = set()
        self._urls: dict[str, str | None] = {}
        self._probing: set[str] = set()

    async def join(self, spell: Spell, changed: Callable[[], None]) -> None:
        """Be listed, and follow the list. Returns once we have seen ourselves in it."""
        folder = f"{spell.root}/daemons"
        nodes: dict[str, dict[str, str]] = {}
        listed: Deferred[None] = Deferred()

        async def read() -> None:
            children = await spell.children(folder, watch)
            for child in set(children) - set(nodes):
                with suppress(NoNodeError):
                    nodes[child] = json.loads((await spell.get(f"{folder}/{child}"))[0])
            for child in set(nodes) - set(children):
                del nodes[child]
            self._update([nodes[child] for child in sorted(nodes, key=lambda c: c[-10:])])
            changed()
            if self.name not in self._running:
                node = {"name": self.name, "url": self._prober.url(), "webhooks": self._hasWebhooks}
                path, data = f"{folder}/{self.name}-", toJSON(node).encode()
                await spell.transact(lambda t: t.create(path, data, ephemeral=True, sequence=True))
            elif not listed.called:
                listed.callback(None)

        self.gone.clear()  # We have not been watching, so their time starts again.
        trigger = spell.repeating(read)
        watch = spell.watch(trigger)
        trigger()
        await listed

    def _update(self, nodes: list[dict[str, str]]) -> None:
        self._running = {node["name"] for node in nodes}
        self._urls.update((node["name"], node["url"]) for node in nodes)
        self.leader = nodes[0]["name"] if nodes else None
        self.sender = next((node["name"] for node in nodes if node["webhooks"]), None)
        leading = self.leader == self.name
        self.gone = {n: t for n, t in self.gone.items() if leading and n not in self._running}

    def lookFor(self, speakers: Iterable[str], found: Callable[[], None]) -> None:
        """Of the daemons that have voices, find those that are gone, and call `found`."""
        missing = set(speakers) - self._running
        self._urls = {n: url for n, url in self._urls.items() if n in missing | self._running}
        self.gone = {name: since for name, since in self.gone.items() if name in missing}
        if self.leader != self.name:
            return

        def probed(answered: bool, name: str, since: float) -> None:
            self._probing.discard(name)
            if not answered and name not in self._running and self.leader == self.name:
                self.gone[name] = since
                found()

        for name in missing - set(self.gone) - self._probing:
            if url := self._urls.get(name):
                self._probing.add(name)
                self._prober.answers(url, name).addCallback(probed, name, self._now())
            else:
                probed(False, name, self._now())
