"""The chat example."""

import subprocess

from examples.chat_server import Room
from heartbeat_tw.testing import SimulatedConnection
from tests.connection.support import RealTestCase
from tests.support.real import ROOT, Child, freePort


class ChatTests(RealTestCase):
    def test_pingsWhenQuietAndClosesWhenSilent(self):
        connection = SimulatedConnection(Room().buildProtocol(None))
        connection.advance(13)
        self.assertEqual(connection.sent(), b"you are guest1\nping\n")
        connection.receive(b"pong\r\n")
        connection.advance(59.9)
        self.assertEqual((connection.sent(), connection.closed), (b"ping\n" * 4, False))
        connection.advance(0.1)
        self.assertTrue(connection.closed)

    async def test_asProcesses(self):
        port, examples = freePort(), ROOT / "examples"
        server = Child.python(self, examples / "chat_server.py", f"tcp:{port}:interface=127.0.0.1")
        await server.says("listening")
        clients = []
        for number in 1, 2:
            argv = examples / "chat_client.py", f"tcp:127.0.0.1:{port}"
            clients.append(Child.python(self, *argv, stdin=subprocess.PIPE))
            self.addCleanup(clients[-1].process.stdin.close)
            await clients[-1].says(f"you are guest{number}")
        with clients[0].process.stdin as keyboard:
            keyboard.write(b"hello\n")
        await clients[1].says("guest1: hello\nguest1 left")
        self.assertEqual(await clients[0].exits(), 0)
