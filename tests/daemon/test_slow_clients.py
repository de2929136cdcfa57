"""HTTP clients that hold a connection and do nothing, on a simulated clock."""

from twisted.logger import capturedLogs, formatEvent
from twisted.trial.unittest import SynchronousTestCase

from heartbeat_tw._daemon.access import Access
from heartbeat_tw._daemon.api import API
from heartbeat_tw._daemon.http import Channel
from heartbeat_tw._daemon.transitions import PER_SECOND, TransitionLog
from tests.daemon.support import Transport
from tests.registry.support import Rig


class SlowClientTests(SynchronousTestCase):
    def setUp(self):
        self.rig = Rig()
        self.api = API(self.rig.registry, Access())

    def connect(self, path=None):
        channel, transport = Channel(self.rig.timer, self.api.handle), Transport()
        channel.makeConnection(transport)
        if path:
            channel.dataReceived(b"GET %s HTTP/1.1\r\n\r\n" % path)
        self.rig.advance(0)
        return transport

    def test_aSilentClientIsDroppedAndAQuietWatcherIsNot(self):
        silent, watcher = self.connect(), self.connect(b"/v1/events")
        self.rig.advance(61)
        self.assertEqual((silent.disconnecting, watcher.disconnecting), (True, False))
        self.assertEqual(watcher.value().count(b": keep-alive"), 7)

    def test_aWatcherThatStopsReadingCostsNothingAndDelaysNobody(self):
        self.rig.registry.log._room = 100_000
        stuck, slow, well = (self.connect(b"/v1/events") for _ in range(3))
        stuck.producer.pauseProducing()
        slow.producer.pauseProducing()
        for n in range(1000):
            self.rig.beat("a", n=n)
            self.rig.advance(0)
        self.assertEqual([t.value().count(b"data: ") for t in (stuck, slow, well)], [0, 0, 1000])
        slow.producer.resumeProducing()
        self.rig.advance(0)
        self.assertIn(b'event: reset\ndata: {"reason":"start again', slow.value())
        self.rig.advance(61)
        self.assertEqual((stuck.disconnecting, well.disconnecting), (True, False))

    def test_theLimitOnWatchers(self):
        self.api.watchers.limit = 1
        first, second = self.connect(b"/v1/events"), self.connect(b"/v1/events")
        self.assertIn(b" 200 ", first.value())
        self.assertRegex(second.value(), rb"(?s) 503 .*limit of 1 watchers")


class TransitionLogTests(SynchronousTestCase):
    def test_aFloodIsCountedAndBeatsAreNotLogged(self):
        rig = Rig()
        TransitionLog(rig.registry.log, rig.timer)
        with capturedLogs() as events:
            for _ in range(3):
                for n in range(PER_SECOND + 50):
                    rig.beat(f"{{{n}}}")
                rig.advance(0)
                rig.advance(1)
        self.assertEqual(len(events), PER_SECOND + 1)
        self.assertEqual(
            [events[0][key] for key in ("service", "id", "state")], ["web", "{0}", "up"]
        )
        self.assertEqual(formatEvent(events[0]), "'web' '{0}': new -> up")
        self.assertEqual(events[-1]["count"], 50)
