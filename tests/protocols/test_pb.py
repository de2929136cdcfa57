"""What is particular to Perspective Broker."""

from twisted.spread import pb
from twisted.trial.unittest import SynchronousTestCase

from heartbeat_tw import HeartbeatTimeout
from heartbeat_tw.protocols.pb import BrokerHeartbeat
from tests.protocols.support import DEADLINE, Pair, built, pbEnds, pbFactory, timed


class BrokerTests(SynchronousTestCase):
    def connect(self, ours, theirs):
        pair = Pair(self, ours, theirs)
        return pair, self.successResultOf(ours.factory.getRootObject())

    def test_callsAmongPings(self):
        pair, root = self.connect(*pbEnds(server=False))
        pair.ours.pingNow()
        echoed, refused = root.callRemote("echo", [1, "two"]), root.callRemote("absent")
        pair.ours.pingNow()
        pair.flush()
        self.assertEqual(self.successResultOf(echoed), [1, "two"])
        self.assertIn("absent", self.failureResultOf(refused).getErrorMessage())
        self.assertEqual(len(self.flushLoggedErrors(pb.NoSuchMethod)), 1)

    def test_bytesOfAnAnswerInsideAMessage(self):
        pair, root = self.connect(*pbEnds(server=False))
        pair.ours.pingNow()
        answer = pair.deliver()
        echoed = root.callRemote("echo", answer)
        before, _, after = pair.deliver().partition(answer)
        for piece in before, answer, after:
            if piece:
                pair.connection.receive(piece)
        self.assertEqual(self.successResultOf(echoed), answer)
        self.assertIsNone(pair.ours.roundTripTime)

    def test_answerAndTheStartOfAMessageInOneRead(self):
        pair, root = self.connect(*pbEnds(server=False))
        for held in range(1, 6):
            pair.ours.pingNow()
            echoed = root.callRemote("echo", held)
            both = pair.deliver()
            pair.connection.receive(both[:-held])
            pair.connection.receive(both[-held:])
            self.assertEqual(self.successResultOf(echoed), held)

    def test_pingsLeaveNothingBehind(self):
        pair, _ = self.connect(*pbEnds(server=False))
        pair.run(3 * DEADLINE)
        for broker in pair.ours, pair.theirs:
            self.assertEqual(broker.waitingForAnswers, {})
            self.assertLessEqual(broker.localObjects.keys(), {"root", b"root"})

    def test_callsFailWithTheCause(self):
        pair, root = self.connect(*pbEnds(server=False))
        call = root.callRemote("echo", 1)
        pair.connection.advance(DEADLINE + 1)
        lost = self.failureResultOf(call, pb.PBConnectionLost)
        self.assertIsInstance(lost.value.args[0].value, HeartbeatTimeout)

    def test_peerOfItsOwnKind(self):
        ours = built(pbFactory(timed(BrokerHeartbeat), server=False))
        theirs = built(pbFactory(timed(BrokerHeartbeat, pingInterval=None), server=True))
        pair, root = self.connect(ours, theirs)
        echoed = root.callRemote("echo", 1)
        pair.run(2 * DEADLINE)
        self.assertEqual(self.successResultOf(echoed), 1)
        self.assertIsNotNone(ours.roundTripTime)

    def test_eitherOrderOfBases(self):
        class Existing(pb.Broker):
            pass

        for bases in (BrokerHeartbeat, Existing), (Existing, BrokerHeartbeat):
            ours = built(pbFactory(timed(*bases), server=False))
            pair, _ = self.connect(ours, built(pbFactory(pb.Broker, server=True)))
            pair.run(2 * DEADLINE)
            self.assertIsNotNone(ours.roundTripTime)
