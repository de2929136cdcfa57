import random

from twisted.trial.unittest import SynchronousTestCase

from heartbeat_tw._registry.backend import Commit
from tests.daemon.support import LineClient
from tests.registry.support import Rig


class LineServerTests(SynchronousTestCase):
    def setUp(self):
        self.rig = Rig()
        self.client = LineClient(self.rig)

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
        commit = Commit()
        self.rig.registry.backend.commitFor = lambda *_: commit
        self.assertEqual(self.client.send(b"ping\nbeat web a\n"), ["pong"])
        self.assertEqual(self.client.send(b"ping\n"), [])
        commit.finish("the disk is full")
        self.assertEqual(self.client.send(), ["error try again: the disk is full", "pong"])

    def test_aFloodIsTakenInSlicesAndWaitsForTheDisk(self):
        commit = Commit()
        self.rig.registry.backend.commitFor = lambda *_: None if commit.done else commit
        self.client.server.dataReceived(b"".join(b"beat web %d\n" % n for n in range(15_000)))
        self.assertEqual(self.rig.registry.roster.size, 100)
        self.assertEqual(self.client.send(), [])
        self.assertEqual(self.client.transport.producerState, "paused")
        self.assertLess(self.rig.registry.roster.size, 10_200)
        commit.finish()
        self.assertEqual(self.client.send(), ["ok"] * 15_000)
        self.assertEqual(self.client.transport.producerState, "producing")

    def test_aTokenComesFirst(self):
        client = LineClient(self.rig, "s3 cret")
        for line in (b"ping\n", b"beat web a\n", b"ping\n"):
            self.assertIn("send auth TOKEN first", *client.send(line))
        self.assertIsNone(self.rig.state("a"))
        self.assertEqual(client.send(b"AUTH  s3 cret \r\nping\n"), ["ok", "pong"])
        self.assertEqual(self.client.send(b"auth unneeded\n"), ["ok"])

    def test_aWrongTokenEndsTheConnection(self):
        client = LineClient(self.rig, "right")
        self.assertEqual(client.send(b"auth wrong\nauth right\nping\n"), ["error wrong token"])
        self.assertTrue(client.transport.disconnecting)

    def test_aBrowserCannotSmuggleABeat(self):
        long = b"POST /" + b"x" * 9000
        for first in (b"POST / HTTP/1.1", long + b" HTTP/1.1", b"\x16\x03\x01\x02\xff"):
            client = LineClient(self.rig)
            (reply,) = client.send(first + b"\r\nHost: localhost\r\n\r\nbeat web a\n")
            self.assertIn("not HTTP", reply)
            self.assertTrue(client.transport.disconnecting)
        self.assertIsNone(self.rig.state("a"))

    def test_theSilentAndTheUnauthenticatedAreDropped(self):
        patient, chatty = LineClient(self.rig), LineClient(self.rig, "token")
        patient.send(b"beat web a ttl=1h\n")
        self.rig.advance(59)
        chatty.send(b"ping\n")
        self.rig.advance(2)
        closing = [client.transport.disconnecting for client in (self.client, chatty, patient)]
        self.assertEqual(closing, [True, True, False])
        self.rig.advance(7200, every=60)
        self.assertTrue(patient.transport.disconnecting)

    def test_oneThatNeverReadsIsNotReadAndThenDropped(self):
        self.client.send(b"beat web a ttl=1d\n")
        self.client.transport.producer.pauseProducing()
        self.client.send(b"ping\n" * 1000)
        self.assertEqual(self.client.transport.producerState, "paused")
        self.rig.advance(60)
        self.assertTrue(self.client.transport.disconnecting)

    def test_aLastLineWithNoEndIsNotActedOn(self):
        self.client.send(b"beat web a\nbeat web a1")
        self.client.server.readConnectionLost()
        self.assertIn("no line ending", *self.client.send())
        self.assertEqual((self.rig.state("a"), self.rig.state("a1")), ("stale", None))
