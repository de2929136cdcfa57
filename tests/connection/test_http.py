"""The prefix on a `Site`, over TLS, against clients that this project did not write."""

import socket
import ssl

import h2.connection
import h2.events
import urllib3
from twisted.internet import reactor
from twisted.internet.ssl import PrivateCertificate
from twisted.internet.threads import deferToThread
from twisted.protocols.tls import TLSMemoryBIOFactory
from twisted.web.resource import Resource
from twisted.web.server import Site

from heartbeat_tw import IdleTimeoutFactory, connectionStats
from tests.connection.support import RealTestCase
from tests.support.real import eventually, scratch
from tests.support.tls import certificate


class Page(Resource):
    isLeaf = True

    def render(self, request):
        return request.method


class TimeoutTests(RealTestCase):
    def setUp(self):
        self.pem, self.authority = certificate(scratch(self))
        self.before = connectionStats()

    def dropped(self, count):
        return eventually(
            lambda: connectionStats().drops["allIdle"] == self.before.drops["allIdle"] + count
        )

    def allClosed(self):
        """Long before the grace of a minute, and with nothing cut short."""
        self.assertEqual(connectionStats().aborts, self.before.aborts)
        return eventually(lambda: connectionStats().watched == self.before.watched)

    async def test_aPooledConnectionIsSeenToBeClosed(self):
        description = f"ssl:0:interface=127.0.0.1:privateKey={self.pem}"
        site = Site(Page(), timeout=None)
        address = await self.listen(f"heartbeat:allIdle=1:closeGrace=60:{description}", site)
        pool = urllib3.HTTPSConnectionPool(
            "127.0.0.1", address.port, ca_certs=str(self.authority), retries=False, timeout=10
        )
        self.addCleanup(pool.close)
        for count, method in enumerate(["GET", "POST"], 1):
            response = await deferToThread(pool.request, method, "/")
            self.assertEqual(response.data, method.encode())
            await self.dropped(count)
            await eventually(lambda: not pool.pool.queue[0].is_connected, what="close_notify")
        await self.allClosed()

    async def test_http2SaysGoAway(self):
        options = PrivateCertificate.loadPEM(self.pem.read_bytes()).options()
        factory = IdleTimeoutFactory(Site(Page(), timeout=None), allIdle=1, closeGrace=60)
        secure = TLSMemoryBIOFactory(options, False, factory)
        port = reactor.listenTCP(0, secure, interface="127.0.0.1")
        self.addCleanup(port.stopListening)

        def visit():
            context = ssl.create_default_context(cafile=self.authority)
            context.set_alpn_protocols(["h2"])
            client, events = h2.connection.H2Connection(), []
            client.initiate_connection()
            head = {":method": "GET", ":path": "/", ":scheme": "https", ":authority": "localhost"}
            client.send_headers(1, head.items(), end_stream=True)
            plain = socket.create_connection(("127.0.0.1", port.getHost().port), timeout=10)
            with context.wrap_socket(
                plain, server_hostname="localhost", suppress_ragged_eofs=False
            ) as sock:
                sock.sendall(client.data_to_send())
                while data := sock.recv(65536):
                    events += client.receive_data(data)
            return events

        events = await deferToThread(visit)
        self.assertIn(h2.events.StreamEnded, map(type, events))
        self.assertIsInstance(events[-1], h2.events.ConnectionTerminated)
        self.assertEqual(events[-1].error_code, 0)
        await self.allClosed()
