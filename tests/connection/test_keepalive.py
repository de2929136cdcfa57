"""TCP keepalive, read back from the socket."""

import errno
import socket
from types import SimpleNamespace

from twisted.internet.testing import StringTransport

from heartbeat_tw import TCPKeepalive
from heartbeat_tw._connection import keepalive
from tests.connection.support import Idler, RealTestCase, Recorder, Tampered, overEachKind, wireOf


def readBack(transport):
    get = wireOf(transport).socket.getsockopt
    names = "TCP_KEEPIDLE", "TCP_KEEPINTVL", "TCP_KEEPCNT", "TCP_USER_TIMEOUT"
    on = get(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
    return on, *(get(socket.IPPROTO_TCP, getattr(socket, name)) for name in names)


class KeepaliveTests(RealTestCase):
    @overEachKind
    async def test_setOnTheSocket(self, kind):
        server = Idler(tcpKeepalive=TCPKeepalive(idle=61, interval=11, probes=7, userTimeout=2.5))
        _, client = await self.connect(server, Recorder(), kind)
        applied = TCPKeepalive(32767, 32767, 127).apply(client.transport)
        self.assertEqual(applied, kind != "unix")
        if applied:
            self.assertEqual(readBack(server.transport), (1, 61, 11, 7, 2500))
            self.assertEqual(readBack(client.transport), (1, 32767, 32767, 127, 0))
        self.assertIsNone(server.reason)

    async def test_anOptionThatIsRefusedIsLeftOut(self):
        class Multipath(Idler):
            def connectionMade(self):
                real = self.transport.socket

                def setsockopt(level, option, value):
                    if (level, option) == (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL):
                        raise OSError(errno.EOPNOTSUPP, "as MPTCP says")
                    real.setsockopt(level, option, value)

                self.transport.socket = Tampered(real, setsockopt=setsockopt)

        server = Multipath(tcpKeepalive=TCPKeepalive(61, 11, 7, 2.5))
        await self.connect(server, Recorder())
        on, idle, _, *rest = readBack(server.transport)
        self.assertEqual((on, idle, rest, server.transport.disconnecting), (1, 61, [7, 2500], 0))

    async def test_noOpenSocket(self):
        server, _ = await self.connect(Recorder(), Recorder())
        server.transport.abortConnection()
        await server.lost()
        for transport in server.transport, StringTransport():
            self.assertFalse(TCPKeepalive().apply(transport))

    def test_ranges(self):
        for name, values in {
            "idle": (0, 32768, 1.5, "60"),
            "interval": (0, 32768),
            "probes": (0, 128, True),
            "userTimeout": (0, 2**31, float("nan")),
        }.items():
            for value in values:
                self.assertRaisesRegex((TypeError, ValueError), name, TCPKeepalive, **{name: value})

    def test_otherSystems(self):
        """Each has its own names and units, and an older Windows lacks some options."""
        common = {n: getattr(socket, n) for n in ("AF_INET", "AF_INET6", "SOL_SOCKET")}
        for platform, names, expected in [
            ("darwin", {"TCP_KEEPALIVE": 16, "TCP_KEEPCNT": 258}, {16: 60, 258: 6, 128: 3}),
            ("win32", {"TCP_KEEPIDLE": 3, "TCP_KEEPINTVL": 17}, {3: 60, 17: 10, 5: 3}),
        ]:
            module = SimpleNamespace(**common, **names, SO_KEEPALIVE=8, IPPROTO_TCP=6)
            self.patch(keepalive, "socket", module)
            self.patch(keepalive, "sys", SimpleNamespace(platform=platform))
            calls = []
            sock = SimpleNamespace(
                family=socket.AF_INET, setsockopt=lambda *a, to=calls: to.append(a[1:])
            )
            TCPKeepalive(userTimeout=2.5).apply(SimpleNamespace(socket=sock))
            self.assertEqual(dict(calls), {8: 1, **expected})
