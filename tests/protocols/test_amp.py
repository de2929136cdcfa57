"""What is particular to AMP."""

from twisted.internet.defer import Deferred
from twisted.internet.protocol import ClientFactory
from twisted.protocols import amp
from twisted.protocols.wire import Discard, Echo
from twisted.trial.unittest import SynchronousTestCase

from heartbeat_tw import HeartbeatTimeout
from heartbeat_tw.protocols.amp import AMPHeartbeat
from tests.protocols.support import DEADLINE, Pair, timed

ANSWER = amp.AmpBox({amp.ANSWER: b"ping"}).serialize()


class Slow(amp.Command):
    response = ((b"value", amp.Integer()),)


class Switch(amp.ProtocolSwitchCommand):
    pass


class Server(amp.AMP):
    @Slow.responder
    def slow(self):
        self.answer = Deferred()
        return self.answer

    @Switch.responder
    def switch(self):
        self.answer = Deferred()
        return self.answer


class AMPTests(SynchronousTestCase):
    def test_slowCommandKeepsItsConnection(self):
        pair = Pair(self, timed(AMPHeartbeat)(), Server())
        call = pair.ours.callRemote(Slow)
        pair.run(3 * DEADLINE)
        pair.theirs.answer.callback({"value": 7})
        pair.flush()
        self.assertEqual(self.successResultOf(call), {"value": 7})

    def test_callsFailWithTheCause(self):
        pair = Pair(self, timed(AMPHeartbeat)(), Server())
        call = pair.ours.callRemote(Slow)
        pair.connection.advance(DEADLINE + 1)
        self.failureResultOf(call, HeartbeatTimeout)

    def test_bytesOfAnAnswerInsideABox(self):
        """As a key, as a value, and as a value with the pair that follows it."""
        boxes = []
        ours = timed(AMPHeartbeat, ampBoxReceived=lambda self, box: boxes.append(box))
        pair = Pair(self, ours(), amp.AMP())
        pair.ours.pingNow()
        sent = [{ANSWER: b"value"}, {b"key": ANSWER}, {b"key": b"_answer", b"ping": b""}]
        for box in sent:
            for piece in amp.AmpBox(box).serialize().partition(ANSWER):
                pair.connection.receive(piece)
        self.assertEqual(boxes, sent)
        self.assertIsNone(pair.ours.roundTripTime)

    def test_eitherOrderOfBases(self):
        for bases in (AMPHeartbeat, Server), (Server, AMPHeartbeat):
            pair = Pair(self, timed(*bases)(), amp.AMP())
            pair.run(2 * DEADLINE)
            self.assertIsNotNone(pair.ours.roundTripTime)

    def test_answersAPeerOfItsOwnKind(self):
        theirs = timed(AMPHeartbeat, pingInterval=None)()
        pair = Pair(self, timed(AMPHeartbeat)(), theirs)
        pair.ours.pingNow()
        self.assertEqual(pair.deliver(), ANSWER)

    def test_separateBoxReceiver(self):
        receiver = amp.BoxDispatcher(amp.CommandLocator())
        pair = Pair(self, timed(AMPHeartbeat)(boxReceiver=receiver), amp.AMP())
        pair.run(2 * DEADLINE)
        self.assertIsNotNone(pair.ours.roundTripTime)

    def test_initWithoutSuper(self):
        pair = Pair(self, timed(AMPHeartbeat, __init__=lambda self: None)(), amp.AMP())
        pair.run(2 * DEADLINE)
        self.assertIsNotNone(pair.ours.roundTripTime)

    def test_noPingAfterAProtocolSwitch(self):
        pair = Pair(self, timed(AMPHeartbeat)(), Server())
        switching = pair.ours.callRemote(Switch, ClientFactory.forProtocol(Echo))
        pair.flush()
        pair.connection.advance(DEADLINE / 2)
        pair.theirs.answer.callback(Discard())
        pair.flush()
        self.successResultOf(switching)
        pair.connection.advance(3 * DEADLINE)
        self.assertEqual(pair.connection.sent(), b"")
        pair.connection.receive(ANSWER)
        self.assertEqual(pair.connection.sent(), ANSWER)

    def test_noPingOnceThePeerHasSwitchedUs(self):
        pair = Pair(self, timed(AMPHeartbeat, Server)(), amp.AMP())
        pair.theirs.callRemote(Switch, ClientFactory.forProtocol(Discard))
        pair.flush()
        pair.run(DEADLINE // 2)
        pair.ours.answer.callback(Discard())
        pair.run(2 * DEADLINE)
        self.assertFalse(pair.connection.closed)
