"""The two ports' factories, around one registry. They open nothing, so they run in memory too."""

from collections.abc import Callable, Iterable
from functools import partial

from twisted.internet.interfaces import IProtocolNegotiationFactory
from twisted.internet.protocol import Protocol, ServerFactory
from zope.interface import implementer

from heartbeat_tw._daemon.access import Access
from heartbeat_tw._daemon.api import API
from heartbeat_tw._daemon.http import HTTPConnection, Route, Router
from heartbeat_tw._daemon.lineserver import LineServer
from heartbeat_tw._daemon.pacing import Turns
from heartbeat_tw._daemon.watch import Watchers
from heartbeat_tw._registry.core import Registry


@implementer(IProtocolNegotiationFactory)
class _Factory(ServerFactory):
    noisy = False

    def __init__(self, name: str, build: Callable[[], Protocol]) -> None:
        self._name = name
        self._build = build

    def logPrefix(self) -> str:
        return self._name

    def buildProtocol(self, addr: object) -> Protocol:
        return self._build()

    def acceptableProtocols(self) -> list[bytes]:
        """
        Twisted fails the handshake of a TLS client that offers none of these. The line port has it
        too, so that an HTTPS client is told that it has the wrong port.
        """
        return [b"http/1.1", b"http/1.0"]


class Ports:
    def __init__(self, registry: Registry, access: Access, routes: Iterable[Route] = ()) -> None:
        turns = Turns(registry.cooperator)
        self.watchers = Watchers(registry)
        self.router = Router(access, [*API(registry, self.watchers).routes(), *routes])
        self.lines = _Factory("The line protocol", partial(LineServer, registry, access, turns))
        self.http = _Factory(
            "HTTP", partial(HTTPConnection, registry.timer, turns, self.router.handle)
        )
