import json
import sqlite3
from contextlib import closing
from pathlib import Path

from twisted.internet.defer import Deferred
from twisted.trial.unittest import SynchronousTestCase

from heartbeat_tw._registry.backend import CannotStart, Unavailable
from heartbeat_tw._registry.outbox import Outbox
from heartbeat_tw._registry.store import Store
from tests.registry.support import Rig
from tests.support.real import scratch

HOUR = 3600


class StoreCase(SynchronousTestCase):
    def setUp(self):
        self.path = scratch(self) / "state.db"
        self.jobs = []

    def inThread(self, function, *args):
        self.jobs.append((done := Deferred(), function, args))
        return done

    def start(self, now=1000, hooks=()):
        def backend(registry):
            self.store = Store(registry, Outbox(hooks), str(self.path), self.inThread)

        self.rig = Rig(now, backend)
        self.addCleanup(self.store._database.close)
        return self.rig

    def commit(self):
        """Let the disk catch up, and say how many transactions that took."""
        count = 0
        while self.rig.clock.advance(0) or self.jobs:
            done, function, args = self.jobs.pop(0)
            done.callback(function(*args))
            count += 1
        return count

    def crash(self, downFor=0, hooks=()):
        self.jobs.clear()
        self.store._database.close()
        return self.start(self.rig.clock.seconds() + downFor, hooks)


class DurabilityTests(StoreCase):
    def test_anAcknowledgementWaitsForOneGroupedCommit(self):
        rig = self.start()
        members = [rig.beat(f"é{n}", address="[::1]:80", stale=1.5, n=n) for n in range(2500)]
        (commit,) = {self.store.commitFor("web", m.id, m) for m in members}
        rig.clock.advance(0)
        self.assertIs(self.store.commitFor("web", "é0", rig.beat("é0")), commit)
        self.assertFalse(commit.done)
        self.assertEqual(self.commit(), 1)
        self.assertEqual((commit.done, commit.error), (True, None))
        rig = self.crash()
        self.assertEqual([rig.member(m.id).record for m in members], [m.record for m in members])

    def test_ordinaryBeatsAndPingsWriteNothing(self):
        rig = self.start()
        session = rig.connect()
        rig.beat("line", session)
        rig.beat("http")
        self.commit()
        for _ in range(10):
            rig.advance(10, [session])
            self.assertIsNone(self.store.commitFor("web", "http", rig.beat("http")))
        self.assertEqual(self.commit(), 0)

    def test_leavingAndReturningInOneGroup(self):
        rig = self.start()
        rig.beat("back", old=1)
        rig.beat("gone")
        self.commit()
        rig.registry.leave("web", "back")
        commit = rig.registry.leave("web", "gone")
        rig.beat("back", new=1)
        self.commit()
        self.assertTrue(commit.done)
        rig = self.crash()
        self.assertEqual((rig.state("gone"), rig.member("back").record.meta), (None, '{"new":1}'))

    def test_statesSurviveAndShortTtlsStartAfresh(self):
        rig = self.start()
        rig.beat("down", ttl=1)
        rig.beat("stale", session := rig.connect())
        rig.beat("up")
        rig.registry.close(session)
        rig.advance(20)
        self.commit()
        rig = self.crash(downFor=HOUR)
        rig.advance(29)
        self.assertEqual([rig.state(id) for id in ("up", "stale", "down")], ["up", "stale", "down"])
        self.assertEqual(rig.events(), [])
        rig.advance(1)
        self.assertEqual({rig.state("up"), rig.state("stale")}, {"down"})

    def test_aLongTtlKeepsItsRealDeadline(self):
        rig = self.start()
        rig.beat("cron", ttl="24h")
        rig.beat("line", session := rig.connect(), ttl="24h")
        self.commit()
        rig.advance(8 * HOUR, [session], every=HOUR)
        rig.beat("cron")
        rig.advance(10 * HOUR, every=HOUR)
        self.commit()
        self.crash(downFor=HOUR)
        rig = self.crash(downFor=HOUR)
        rig.advance(12 * HOUR - 1, every=HOUR)
        self.assertEqual(rig.events(), [])
        rig.advance(1)
        self.assertEqual({rig.state("cron"), rig.state("line")}, {"down"})

    def test_aDeadlineThatPassedMeanwhileGetsAMinute(self):
        self.start().beat("cron", ttl="1h")
        self.commit()
        rig = self.crash(downFor=2 * HOUR)
        rig.advance(59)
        self.assertEqual(rig.state("cron"), "up")
        rig.advance(1)
        self.assertEqual(rig.state("cron"), "down")

    def test_eachWebhookResumesWhereItWas(self):
        rig = self.start(hooks=["slow", "quick"])
        rig.beat("a", ttl=1)
        rig.advance(1)
        rig.beat("a")
        self.assertFalse(self.store.outbox.queues["slow"].alerts)  # not before it is stored
        self.commit()
        self.store.outbox.delivered("quick", 1)
        self.commit()
        rig = self.crash(hooks=["slow", "quick"])
        rig.advance(1)
        self.commit()
        waiting = {
            hook: [json.loads(text)["state"] for _, text in queue.alerts]
            for hook, queue in self.store.outbox.queues.items()
        }
        self.assertEqual(waiting, {"slow": ["down", "up", "down"], "quick": ["up", "down"]})

    def test_stoppingFlushes(self):
        rig = self.start()
        rig.beat("a", session := rig.connect())
        stopped = Deferred.fromCoroutine(rig.registry.stop())
        rig.registry.close(session)
        self.assertNoResult(stopped)
        self.commit()
        self.successResultOf(stopped)
        self.assertEqual(self.start().state("a"), "up")

    def test_aFullDiskRefusesChangesAndRecovers(self):
        rig = self.start(hooks=["hook"])
        rig.beat("old")
        rig.beat("dying", ttl=2)
        self.commit()
        self.store._database._db.execute("PRAGMA max_page_count = 1")
        member = rig.beat("big", text="x" * 4000)
        commit = self.store.commitFor("web", "big", member)
        self.commit()
        self.assertIn("disk is full", commit.error)
        self.assertRaises(Unavailable, rig.beat, "new")
        self.assertRaises(Unavailable, rig.registry.leave, "web", "old")
        self.assertIsNone(self.store.commitFor("web", "old", rig.beat("old")))
        rig.advance(2)
        self.commit()
        rig.advance(1)
        self.commit()
        self.assertEqual(len(self.store.outbox.queues["hook"].alerts), 1)

        self.store._database._db.execute("PRAGMA max_page_count = 10000")
        rig.advance(1)
        self.commit()
        self.assertIsNone(self.store.problem)
        rig = self.crash(hooks=["hook"])
        self.assertEqual([rig.state(id) for id in ("big", "new", "dying")], ["up", None, "down"])
        self.assertEqual(len(self.store.outbox.queues["hook"].alerts), 1)


class FileTests(StoreCase):
    def assertRefused(self, cause):
        before = self.path.read_bytes()
        message = str(self.assertRaises(CannotStart, self.start))
        self.assertIn(cause, message)
        self.assertIn(str(self.path), message)
        self.assertEqual(self.path.read_bytes(), before)

    def execute(self, script):
        with closing(sqlite3.connect(self.path)) as db:
            db.executescript(script)

    def test_notADatabase(self):
        self.path.write_text("someone's notes\n" * 100)
        self.assertRefused("is corrupt")

    def test_damagedInside(self):
        rig = self.start()
        for n in range(2000):
            rig.beat(str(n))
        self.commit()
        self.store._database.close()
        data = self.path.read_bytes()
        self.path.write_bytes(data[:-8192] + b"\xff" * 4096 + data[-4096:])
        self.assertRefused("is corrupt")

    def test_anotherProgramsDatabase(self):
        self.execute("CREATE TABLE things (a)")
        self.assertRefused("another program")

    def test_newerFormat(self):
        self.start()
        self.store._database.close()
        self.execute("PRAGMA user_version = 2")
        self.assertRefused("newer (format 2)")

    def test_inUse(self):
        self.start()
        self.assertRefused("in use")

    def test_format1OpensWhole(self):
        self.execute((Path(__file__).parent / "format-1.sql").read_text("utf-8"))
        rig = self.start(now=2000, hooks=["hook"])
        self.assertEqual(rig.member("é").record, ("[::1]:80", '{"zone":"a"}', 30, 20))
        self.assertEqual((rig.state("gone"), rig.member("cron").heard), ("down", 1500))
        (alert,) = self.store.outbox.queues["hook"].alerts
        self.assertEqual(json.loads(alert[1])["id"], "gone")
