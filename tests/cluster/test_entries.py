from twisted.internet.task import Clock
from twisted.trial.unittest import SynchronousTestCase

from heartbeat_tw._registry.cluster import entries, settings
from heartbeat_tw._registry.cluster.doubts import Doubts
from heartbeat_tw._registry.cluster.entries import Leave, Voice
from heartbeat_tw._registry.cluster.shard import Intent, Shard
from heartbeat_tw._wire.record import Record
from heartbeat_tw._wire.values import BadInput


def voice(daemon, state="up", ttl=30, address=None, heard=None, connected=False, stale=None):
    return Voice(daemon, state, Record(address, "{}", ttl, stale), heard, connected, False)


def names(voices):
    return "".join(each.daemon for each in voices)


class EntryTests(SynchronousTestCase):
    def test_format1(self):
        line = '["web","é",[["a","up",["h:1","{}",30,null],12.5,true,false]]]'.encode()
        entry = ("web", "é"), (voice("a", address="h:1", heard=12.5, connected=True),)
        self.assertEqual((entries.decode(line), entries.encode(*entry)), (entry, line))
        self.assertEqual(entries.shardOf(("web", "é")), 376)

    def test_theNewestOfTheBestVoicesWins(self):
        voices = (voice("a", address="a:1"), voice("b", address="b:1"), voice("c", "stale"))
        self.assertEqual(entries.verdict(voices), voices[1]._replace(conflict=True))
        self.assertEqual(entries.verdict(voices[1:]), voices[1])

    def test_aNewerBeatSupersedesOnlyWhatItReplaces(self):
        for old, new, left in [
            (voice("a"), voice("b"), "ab"),
            (voice("a", ttl=86400, heard=5), voice("b"), "b"),
            (voice("a", ttl=86400, heard=5), voice("b", ttl=86400, heard=6), "b"),
            (voice("a", ttl=86400, heard=7), voice("b", ttl=86400, heard=6), "ab"),
            (voice("a", ttl=5, connected=True), voice("b"), "ab"),
            (voice("a", address="a:1"), voice("b", address="b:1"), "ab"),
        ]:
            self.assertEqual(names(entries.withVoice((old,), "b", new)), left)

    def test_aLeaveSparesOnlyAReplacement(self):
        a, b, c = (voice(name, connected=True) for name in "abc")
        for leave, left in [
            (Leave(False, (a, b, c)), ""),
            (Leave(True, (a, b, c)), "c"),
            (Leave(False, (b, c), delayed=True), "a"),
        ]:
            self.assertEqual(names(entries.afterLeave((a, b, c), "b", leave)), left)

    def test_theVoiceOfADaemonThatIsGone(self):
        def timeline(*voices):
            now, steps = 1000, []
            while now < float("inf"):
                voices, due = entries.aged(voices, {"a": 1000}, now, retention=500)
                steps.append((now, [each.state for each in voices]))
                now = due
            return steps

        self.assertEqual(
            timeline(voice("a", stale=20)),
            [(1000, ["up"]), (1020, ["stale"]), (1030, ["down"]), (1530, [])],
        )
        self.assertEqual(timeline(voice("a", ttl=86400, heard=400))[1], (86800, ["down"]))
        self.assertEqual(
            timeline(voice("a"), voice("b", "stale", connected=True)), [(1000, ["stale"])]
        )
        self.assertEqual(timeline(voice("b", "down"), voice("a"))[1:], [(1030, ["down"])])


class ShardTests(SynchronousTestCase):
    def test_noWriteComesNearAMebibyte(self):
        shard, big = Shard(0), Record(None, '{"k":"%s"}' % ("x" * 4000), 30, None)
        shard.intents = {("web", str(n)): Intent(fresh=True) for n in range(300)}
        commit, refused = shard.commitFor(("web", "0")), []
        while shard.intents:
            self.assertFalse(commit.done)
            edits, noRoom = shard.prepare(lambda *_: (voice("a")._replace(record=big),))
            shard.size = len(shard.dataWith(edits))
            self.assertLess(shard.size + sum(len(edit.line) + 200 for edit in edits), 900_000)
            for edit in edits:
                shard.apply(edit)
            shard.finishWrite()
            refused += noRoom
        self.assertTrue(commit.done and refused)
        self.assertEqual(len(shard.entries) + len(refused), 300)


class DoubtsTests(SynchronousTestCase):
    def setUp(self):
        self.clock = Clock()
        self.doubts = Doubts(self.clock.seconds, sessionTimeout=10)
        self.doubts.regained(first=True)

    def test_anElectionIsNoProblemAndAnOutageHoldsVerdictsBack(self):
        for away, problem, held in (1, None, 2), (60, "ZooKeeper cannot be reached", 11):
            self.doubts.lost(None)
            self.clock.advance(away)
            self.assertEqual(self.doubts.problem(), problem)
            self.doubts.regained(first=False)
            self.clock.advance(held - 0.5)
            self.assertEqual((self.doubts.problem(), self.doubts.holding()), (None, True))
            self.clock.advance(0.5)
            self.assertFalse(self.doubts.holding())

    def test_requestsAreDoubtedForASecondAfterAFreeze(self):
        seen = [self.clock.advance(gap) or self.doubts.thawing() for gap in (2, 3, 0.5, 0.5)]
        self.assertEqual(seen, [False, True, True, False])


class SettingsTests(SynchronousTestCase):
    def test_ensembles(self):
        self.assertEqual(
            settings.parseEnsemble(" a, b:1 ,[::1]/x/y/ "), ("a:2181,b:1,[::1]:2181", "/x/y")
        )
        for bad in ("a:2181", "a/", "/path", "a:port/path", "a/zookeeper", "a/.."):
            self.assertRaises(BadInput, settings.parseEnsemble, bad)

    def test_credentials(self):
        parsed = settings.parseCredentials(
            "# ours\r\n\r\n AUTH Digest me:p w \r\nacl ip ::1 RW\r\n"
        )
        self.assertEqual(parsed.auth, (("digest", "me:p w"),))
        self.assertEqual(
            [(acl.id.scheme, acl.perms) for acl in parsed.acl], [("auth", 31), ("ip", 3)]
        )
        error = self.assertRaises(BadInput, settings.parseCredentials, "\nme:s3cret")
        self.assertIn("line 2", str(error))
        self.assertNotIn("s3cret", str(error))
