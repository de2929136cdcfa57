import random

from twisted.trial.unittest import SynchronousTestCase

from heartbeat_tw._daemon.access import Tokens
from heartbeat_tw._daemon.lineserver import MAX_UNACKNOWLEDGED
from heartbeat_tw._registry.errors import Unavailable
from tests.daemon.support import Served


class LineServerTests(SynchronousTestCase):
    def setUp(self):
        self.rig = Served()
        self.client = self.rig.lines()

    def test_anySplitOfTheBytesGivesTheSameReplies(self):
        script = "Beat web é ttl=5m\r\n\nping\nxping\nping\n bye web é\nbeat web\nPING \n".encode()
        script += b"y" * 9000 + b"ping\nping\n"
        expected = ["ok", "pong", "error", "pong", "ok", "error", "pong", "error", "pong"]
        rng = random.Random(3)
        pings = [i for i in range(len(script)) if script.startswith(b"ping\n", i)]
        for _ in range(100):
            cuts = {0, *rng.sample(range(80), rng.randrange(20))}
            cuts = sorted(cuts | {at + end for at in rng.sample(pings, 3) for end in (0, 5)})
            pieces = [script[a:b] for a, b in zip(cuts, [*cuts[1:], None], strict=True)]
            replies = [reply for piece in pieces for reply in self.client.send(piece)]
            self.assertEqual([reply.split()[0] for reply in replies], expected)

    def test_repliesKeepTheirOrderBehindACommit(self):
        self.rig.journal.held = True
        self.assertEqual(self.client.send(b"ping\nbeat web a\n"), ["pong"])
        self.assertEqual(self.client.send(b"ping\n"), [])
        self.rig.journal.release(Unavailable("the disk is full"))
        self.assertEqual(self.client.send(), ["error try again: the disk is full", "pong"])

    def test_aFloodIsTakenInTurnsAndWaitsForTheDisk(self):
        self.rig.journal.held = True
        self.client.server.dataReceived(b"".join(b"beat web %d\n" % n for n in range(5000)))
        self.assertEqual(self.rig.front.beats, 0)
        self.assertEqual(self.client.send(), [])
        self.assertEqual(self.client.transport.producerState, "paused")
        self.assertLess(self.rig.front.beats, MAX_UNACKNOWLEDGED + 200)
        self.rig.advance(100)  # Waiting for us is not silence.
        self.rig.journal.release()
        self.assertEqual(self.client.send(), ["ok"] * 5000)
        self.assertEqual(self.client.transport.producerState, "producing")
        self.assertFalse(self.client.closed)

    def test_helloNamesTheProcessThatAByeSpeaksFor(self):
        self.client.send(b"hello new\nbeat web a\n")
        self.assertEqual(self.rig.lines().send(b"hello old\nbye web a\n"), ["ok", "ok"])
        self.assertEqual(self.rig.state("a"), "up")
        self.assertIn("before the first beat", *self.client.send(b"hello other\n"))
        self.rig.lines().send(b"hello new\nbye web a\n")
        self.assertIsNone(self.rig.state("a"))

    def test_aClientWhoseMemberIsRemovedIsClosed(self):
        self.client.send(b"beat web a\n")
        self.rig.ok("DELETE", "/v1/services/web/a")
        self.assertEqual((self.client.closed, self.client.send(b"ping\n")), (True, []))

    def test_aTokenComesFirst(self):
        client = Served(Tokens(["s3 cret"])).lines()
        for line in (b"ping\n", b"beat web a\n", b"ping\n"):
            self.assertIn("send auth TOKEN first", *client.send(line))
        self.assertIsNone(client.rig.state("a"))
        self.assertEqual(client.send(b"AUTH  s3 cret \r\nping\n"), ["ok", "pong"])
        self.assertEqual(self.client.send(b"auth unneeded\n"), ["ok"])

    def test_aWrongTokenEndsTheConnection(self):
        client = Served(Tokens(["right"])).lines()
        self.assertEqual(client.send(b"auth wrong\nauth right\nping\n"), ["error wrong token"])
        self.assertTrue(client.transport.disconnecting)

    def test_aBrowserCannotSmuggleABeat(self):
        long = b"POST /" + b"x" * 9000
        for first in (b"POST / HTTP/1.1", long + b" HTTP/1.1", b"\x16\x03\x01\x02\xff"):
            client = self.rig.lines()
            (reply,) = client.send(first + b"\r\nHost: localhost\r\n\r\nbeat web a\n")
            self.assertIn("not HTTP", reply)
            self.assertTrue(client.transport.disconnecting)
        self.assertIsNone(self.rig.state("a"))

    def test_theSilentAreDropped(self):
        self.rig.beat("b", ttl="1h")
        patient, inheriting, pinging = (self.rig.lines() for _ in range(3))
        patient.send(b"beat web a ttl=1h\n")
        inheriting.send(b"beat web b\n")
        for _ in range(61):
            pinging.send(b"ping\n")
            self.rig.advance(1)
        clients = self.client, patient, inheriting, pinging
        self.assertEqual([client.closed for client in clients], [True, False, False, False])
        self.rig.advance(7200, every=60)
        self.assertTrue(patient.closed and inheriting.closed)

    def test_ourOwnStallIsNobodysSilence(self):
        self.rig.stall(600)
        self.rig.advance(5)
        self.assertEqual(self.client.send(b"ping\n"), ["pong"])

    def test_talkingDoesNotExtendTheTimeToAuthenticate(self):
        chatty = Served(Tokens(["token"])).lines()
        for _ in range(61):
            chatty.send(b"ping\n")
            chatty.rig.advance(1)
        self.assertTrue(chatty.closed)

    def test_oneThatNeverReadsIsNotReadAndThenDropped(self):
        self.client.send(b"beat web a ttl=1d\n")
        self.client.transport.reading = False
        self.client.write(b"x\n" * 32_000)
        self.assertEqual(self.client.transport.producerState, "paused")
        self.assertLess(len(self.client.transport.value()), 200_000)
        self.rig.advance(61)
        self.assertTrue(self.client.transport.aborted)
        self.assertEqual(self.rig.state("a"), "stale")

    def test_aCloseThatDoesNotFinishIsAborted(self):
        self.rig.advance(61)
        self.assertEqual((self.client.closed, self.client.transport.aborted), (True, False))
        self.rig.advance(61)
        self.assertTrue(self.client.transport.aborted)

    def test_aFailureInOneClientsTurnCostsThatClientAlone(self):
        other = self.rig.lines()
        self.client.server._handle = lambda line: 1 / 0
        self.client.server.dataReceived(b"ping\n" * 100)
        self.assertEqual(other.send(b"ping\n" * 100), ["pong"] * 100)
        self.assertTrue(self.client.transport.aborted)
        self.assertEqual(len(self.flushLoggedErrors(ZeroDivisionError)), 1)

    def test_aLastLineWithNoEndIsNotActedOn(self):
        self.client.send(b"beat web a\nbeat web a1")
        self.client.server.readConnectionLost()
        self.assertIn("no line ending", *self.client.send())
        self.assertEqual((self.rig.state("a"), self.rig.state("a1")), ("stale", None))
