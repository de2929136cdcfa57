"""Thousands of clients that do nothing but answer pings, on one bare epoll loop."""

import os
import select
import socket
import ssl
import struct
import time

from twisted.internet.protocol import Protocol
from twisted.internet.testing import StringTransport


class Lines(Protocol):
    def dataReceived(self, data):
        self.transport.write(b"pong\r\n")


class WebSocket(Protocol):
    def connectionMade(self):
        self.transport.write(
            b"GET / HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
            b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n\r\n"
        )

    def dataReceived(self, data):
        while data.startswith(b"\x89"):
            length, mask = data[1], os.urandom(4)
            payload = bytes(byte ^ mask[n % 4] for n, byte in enumerate(data[2 : 2 + length]))
            self.transport.write(bytes([0x8A, 0x80 | length]) + mask + payload)
            data = data[2 + length :]


def amp():
    from twisted.protocols.amp import AMP

    return AMP()


def pb():
    from twisted.spread.pb import PBClientFactory

    return PBClientFactory().buildProtocol(None)


def ssh():
    from tests.protocols.conch import Client

    return Client()


class Direct(StringTransport):
    """Writes straight to a socket."""

    def __init__(self, sock):
        super().__init__()
        self.write = sock.sendall


class Peers:
    """@ivar reads: How often data has arrived. Once handshakes are over, each time is a ping."""

    def __init__(self, port, protocol, tls):
        self._port, self._protocol = port, protocol
        self._context = ssl.create_default_context(cafile=tls) if tls else None
        self._poller = select.epoll()
        self._connections = {}
        self._unheard = set()
        self.reads = 0

    def connect(self, count, seconds):
        """Connect evenly over at least `seconds`, and wait until the server has spoken to all."""
        started = time.monotonic()
        for number in range(count):
            sock = socket.create_connection(("127.0.0.1", self._port))
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self._context:
                sock = self._context.wrap_socket(sock, server_hostname="localhost")
            sock.setblocking(False)
            protocol = self._protocol()
            self._connections[sock.fileno()] = sock, protocol
            self._unheard.add(sock.fileno())
            self._poller.register(sock, select.EPOLLIN)
            protocol.makeConnection(Direct(sock))
            self.answer(started + seconds * number / count - time.monotonic())
        while self._unheard:
            self.answer(0.05)

    def answer(self, seconds):
        until = time.monotonic() + seconds
        while True:
            for fd, _ in self._poller.poll(max(until - time.monotonic(), 0)):
                sock, protocol = self._connections[fd]
                try:
                    data = sock.recv(16384)
                except ssl.SSLWantReadError:
                    continue
                if not data:
                    raise ConnectionError("the server dropped a peer that was answering")
                self.reads += 1
                self._unheard.discard(fd)
                protocol.dataReceived(data)
            if time.monotonic() >= until:
                return

    def close(self):
        self._poller.close()
        for sock, _ in self._connections.values():
            sock.close()
