"""
The registry's backend in a cluster: our verdicts go out as voices, and entries come in as the view.

The view follows ZooKeeper alone, so all daemons serve the same one, and it stands still while
ZooKeeper is away. Beats go on reaching the local core, and their intents wait.
"""

from collections import Counter
from collections.abc import Iterator
from math import inf, isnan, nan

from twisted.internet.defer import Deferred
from twisted.logger import Logger
from twisted.python.failure import Failure

from heartbeat_tw._registry.backend import Backend, CannotStart, Commit, Full, Unavailable
from heartbeat_tw._registry.cluster import entries
from heartbeat_tw._registry.cluster.doubts import Doubts
from heartbeat_tw._registry.cluster.entries import (
    SHARDS,
    Key,
    Leave,
    Voice,
    Voices,
    shardOf,
    verdict,
    voiceOf,
)
from heartbeat_tw._registry.cluster.exchange import Exchange, prepareTree
from heartbeat_tw._registry.cluster.link import Link, Spell
from heartbeat_tw._registry.cluster.peers import Peers, Prober
from heartbeat_tw._registry.cluster.relay import Relay
from heartbeat_tw._registry.cluster.shard import FULL, Edit, Intent, Shard
from heartbeat_tw._registry.core import Registry
from heartbeat_tw._registry.member import LONG_TTL, Member
from heartbeat_tw._registry.outbox import Outbox
from heartbeat_tw._registry.roster import Roster
from heartbeat_tw._wire.record import DOWN, FORGOTTEN, LEFT, STATES, UP, Record

_PULSE = 0.25
_PATIENCE = 2  # pulses with no answer from ZooKeeper, after which no client waits for it
_SPREAD = 0.1  # seconds for a leave to reach the other daemons, before its member can beat there

_log = Logger(namespace="heartbeat_tw.cluster")


class Cluster(Backend):
    ready = False

    def __init__(self, registry: Registry, outbox: Outbox, link: Link, prober: Prober) -> None:
        super().__init__(registry, outbox)
        self.view = Roster()
        self.shards = [Shard(number) for number in range(SHARDS)]
        self.peers = Peers(registry.log.name, bool(outbox.queues), prober, registry.timer.seconds)
        self._name = registry.log.name
        self._link = link
        self._spell: Spell | None = None
        self._exchange: Exchange | None = None
        self._relay: Relay | None = None
        self._touched: set[Shard] = set()
        self._speakers: Counter[str] = Counter()
        self._agingDue = inf
        self._doubts = Doubts(registry.now, link.timeout)
        self._held: set[Key] = set()  # members whose stale or down voice is being held back

    def start(self) -> None:
        self._link.start(self._began, self._ended)
        self._pulse()

    async def stop(self) -> None:
        flushed: Deferred[None] = Deferred()

        def check() -> None:
            if self._answering() and any(s.intents or s.writing for s in self.shards):
                self.registry.timer.callLater(0.01, check)
            elif not flushed.called:
                flushed.callback(None)

        check()
        await flushed.addTimeout(2, self.registry.timer).addErrback(lambda _: None)
        self._pulsing.cancel()
        await self._link.stop()

    # What the core asks.

    def admit(self, service: str, id: str, known: Record | None) -> Record | None:
        if not self.ready:
            raise Unavailable(self.problem or "the registry is being read from ZooKeeper")
        key, member = (service, id), self.registry.roster.get(service, id)
        if self._doubts.thawing() and not (
            member and member.state == UP and member.record.ttl <= LONG_TTL
        ):
            self.allowChange(service, id)
        shard = self.shards[shardOf(key)]
        intent = shard.intents.get(key) or shard.writing.get(key)
        if (member and member.tied()) or (intent and (intent.fresh or intent.leave)):
            return known
        shared = self.view.get(service, id)
        return shared.record if shared else known

    def allowChange(self, service: str, id: str) -> None:
        if self._doubts.thawing():  # The member may have died or left since it sent this.
            raise Unavailable("the daemon was stopped for a while, and this may be an old request")
        if self.shards[shardOf((service, id))].size > FULL and not self.view.get(service, id):
            raise Full("the cluster is at its limit of members and metadata")

    def leaving(self, service: str, id: str, own: bool) -> None:
        key = (service, id)
        if not self.ready or self._doubts.thawing():
            raise Unavailable("the daemon is catching up with ZooKeeper")
        known = self.shards[shardOf(key)].voices(key)
        self._touch(key).leave = Leave(own, known, delayed=not self._answering())

    def changed(self, member: Member) -> None:
        intent = self._touch((member.service, member.id))
        intent.fresh |= member.state == UP and not self._doubts.thawing()

    refreshed = changed

    def commitFor(self, service: str, id: str, member: Member | None) -> Commit | None:
        key = (service, id)
        commit = self.shards[shardOf(key)].commitFor(key) if self._answering() else None
        if commit is None or member is not None:
            return commit
        written, spread = commit, Commit()
        written.then(lambda: self.registry.timer.callLater(_SPREAD, spread.finish, written.error))
        return spread

    def lastHeard(self, member: Member) -> float | None:
        local = self.registry.roster.get(member.service, member.id)
        if local is not None and local.state == UP:
            return max(local.lastHeard(), -inf if isnan(member.heard) else member.heard)
        return None if isnan(member.heard) else member.heard

    # What the exchange asks.

    def rewrite(self, key: Key, intent: Intent, voices: Voices) -> Voices:
        if intent.leave:
            voices = entries.afterLeave(voices, self._name, intent.leave)
        mine = self._voice(key)
        if mine and mine.state != UP and self._doubts.holding():
            self._held.add(key)
        else:
            voices = entries.withVoice(voices, self._name, mine)
        return self._aged(voices) if self.peers.gone else voices

    def apply(self, shard: Shard, edit: Edit) -> None:
        """An edit is in ZooKeeper, whoever made it."""
        shard.apply(edit)
        for voice in edit.before:
            self._speakers[voice.daemon] -= 1
        for voice in edit.after:
            self._speakers[voice.daemon] += 1
        member, registry = self.view.get(*edit.key), self.registry
        if not edit.after:
            assert member is not None
            expired = registry.now() + 2 >= member.heard + member.record.ttl + registry.retention
            self.view.remove(member, FORGOTTEN if member.state == DOWN and expired else LEFT)
            return
        voice = verdict(edit.after)
        heard = nan if voice.heard is None else voice.heard - registry.epochOf(0)
        if member is None:
            member = Member(*edit.key, voice.record, heard, voice.state)
            member.conflict = voice.conflict
            self.view.add(member)
        else:
            member.heard = heard
            self.view.update(member, voice.state, voice.record, voice.conflict)
        if self.peers.gone and self._aged(edit.after) != edit.after:
            self._touch(edit.key)

    def heed(self, shard: Shard, edit: Edit, returning: bool) -> None:
        """Another daemon may have removed or buried our voice. If so, follow it."""
        before, after = voiceOf(self._name, edit.before), voiceOf(self._name, edit.after)
        intent = shard.intents.get(edit.key)
        if before == after or (intent and (intent.fresh or intent.leave)):
            return
        member = self.registry.roster.get(*edit.key)
        if member is None or (after and STATES.index(after.state) <= STATES.index(member.state)):
            self._touch(edit.key)  # a write of our own, whose answer was lost
            return
        # Unless it was a plain leave, a client that is still there should register again.
        if member.session and (edit.after or returning):
            member.session.hangUp()
        self.disown(edit.key)
        if after:
            self.registry.restore(*edit.key, after.record, after.state, after.heard)

    def disown(self, key: Key) -> None:
        if member := self.registry.roster.get(*key):
            self.registry.remove(member, LEFT)

    def caughtUp(self) -> None:
        self._doubts.regained(first=not self.ready)
        self.ready, self.view.log = True, self.registry.log
        _log.info("in step with ZooKeeper: {members} members", members=self.view.size)
        self._updateStatus()

    # The link.

    def _began(self, spell: Spell) -> None:
        async def join() -> None:
            await prepareTree(spell)
            await self.peers.join(spell, self._chooseRole)
            self._exchange = Exchange(self, spell)
            self._exchange.start()

        self._spell = spell
        spell.run(join())

    def _ended(self, failure: Failure | None) -> None:
        cause = None
        if failure is not None:
            known = failure.check(CannotStart)
            cause = str(failure.value) if known else f"ZooKeeper: {failure.value!r}"
        self._doubts.lost(cause)
        self._spell = self._exchange = None
        self._chooseRole()
        for shard in self.shards:
            shard.abandonWrite()
            shard.release()
        self._updateStatus()

    def _answering(self) -> bool:
        """Whether to wait for ZooKeeper. kazoo is slow to give up on one that is frozen."""
        return bool(self._exchange and self._spell and self._spell.ignored <= _PATIENCE)

    def _chooseRole(self) -> None:
        spell = self._spell if self.peers.sender == self._name else None
        if self._relay and not spell:
            self._relay.stop()
            self._relay = None
        elif spell and not self._relay:
            self._relay = Relay(spell, self.outbox)

    def _updateStatus(self) -> None:
        problem = self._doubts.problem()
        if problem and problem != self.problem:
            _log.error("{problem}", problem=problem)
        self.problem = problem
        if self.outOfDate != bool(problem):
            self.outOfDate = bool(problem)
            self.onStatus()

    # Work that comes with time.

    def _pulse(self) -> None:
        self._pulsing = self.registry.timer.callLater(_PULSE, self._pulse)
        self._doubts.thawing()
        self._updateStatus()
        if self._spell and self._spell.waiting:
            self._noAnswerYet(self._spell)
        if not self._doubts.inStep():
            return
        if self._held and not self._doubts.holding():
            held, self._held = self._held, set()
            for key in held:
                self._touch(key)
        self._speakers = +self._speakers
        self.peers.lookFor(self._speakers, self._ageAll)
        if self.peers.gone and self.registry.timer.seconds() >= self._agingDue:
            self._ageAll()

    def _noAnswerYet(self, spell: Spell) -> None:
        spell.ignored += 1
        if spell.ignored > _PATIENCE:
            self._doubts.silentFor(spell.ignored * _PULSE)
            for shard in self.shards:
                shard.release()

    def _ageAll(self) -> None:
        def work() -> Iterator[None]:
            for shard in self.shards:
                for key, entry in list(shard.entries.items()):
                    orphaned = any(voice.daemon in self.peers.gone for voice in entry.voices)
                    if orphaned and self._aged(entry.voices) != entry.voices:
                        self._touch(key)
                yield None

        self._agingDue = inf
        self.registry.cooperator.cooperate(work())

    def _aged(self, voices: Voices) -> Voices:
        registry = self.registry
        aged, due = entries.aged(
            voices, self.peers.gone, registry.timer.seconds(), registry.retention
        )
        self._agingDue = min(self._agingDue, due)
        return aged

    # Our side of an entry.

    def _voice(self, key: Key) -> Voice | None:
        member = self.registry.roster.get(*key)
        if member is None:
            return None
        heard = None
        if member.state != UP or (member.record.ttl > LONG_TTL and not member.tied()):
            heard = round(self.registry.epochOf(member.lastHeard()), 2)
        connected = member.session is not None
        return Voice(self._name, member.state, member.record, heard, connected, member.conflict)

    def _touch(self, key: Key) -> Intent:
        shard = self.shards[shardOf(key)]
        if not self._touched:
            self.registry.timer.callLater(0, self._wakeTouched)
        self._touched.add(shard)
        return shard.intents.get(key) or shard.intents.setdefault(key, Intent())

    def _wakeTouched(self) -> None:
        touched, self._touched = self._touched, set()
        for shard in touched:
            if self._exchange:
                self._exchange.wake(shard)
