from twisted.trial.unittest import SynchronousTestCase

from heartbeat_tw._registry.events import EventLog, StartAgain
from heartbeat_tw._registry.outbox import Outbox
from tests.registry.support import Rig


class EventLogTests(SynchronousTestCase):
    def test_onlyItsOwnRevisionsAreUnderstood(self):
        mine, other = Rig(), Rig()
        mine.beat("a")
        log = mine.registry.log
        self.assertEqual(log.position(log.revision(1)), 1)
        for revision in (other.registry.log.revision(1), log.revision(2), "1", f"{log.name}--1"):
            self.assertRaises(StartAgain, log.position, revision)

    def test_itIsBoundedAndSaysWhenEventsAreGone(self):
        rig = Rig()
        log = rig.registry.roster.log = EventLog(rig.timer, maxBytes=50_000)
        for n in range(1000):
            rig.beat("a", n=n)
        self.assertTrue(50 < log.end - log.start < 125)
        self.assertRaises(StartAgain, log.frames, log.start - 1, 10, None)
        frames, position = log.frames(998, 10, "web")
        self.assertEqual((frames.count(b"data: "), position), (2, 1000))
        self.assertIn(b'"meta":{"n":999}', frames)
        self.assertEqual(log.frames(998, 10, "db"), (b"", 1000))


class OutboxTests(SynchronousTestCase):
    def test_aStuckQueueDropsItsOldestAndDelaysNoOther(self):
        outbox = Outbox(["stuck", "well"], maxBytes=30)
        for n in range(1, 11):
            outbox.extend([(n, "x" * 10)])
            outbox.delivered("well", n)
        self.assertEqual([n for n, _ in outbox.queues["stuck"].alerts], [8, 9, 10])
        self.assertEqual([queue.dropped for queue in outbox.queues.values()], [7, 0])
        self.assertEqual(outbox.cursors(), {"stuck": 7, "well": 10})
