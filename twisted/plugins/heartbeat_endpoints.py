"""Declares the `heartbeat:` endpoint prefix. The package is loaded only when the prefix is used."""

from typing import Any

from twisted.internet.interfaces import (
    IStreamClientEndpointStringParserWithReactor,
    IStreamServerEndpointStringParser,
)
from twisted.plugin import IPlugin
from zope.interface import implementer


@implementer(
    IPlugin, IStreamServerEndpointStringParser, IStreamClientEndpointStringParserWithReactor
)
class HeartbeatParser:
    prefix = "heartbeat"

    def parseStreamServer(self, reactor: object, *args: Any, **kwargs: Any) -> Any:
        from heartbeat_tw._connection.endpoints import ServerEndpoint

        return ServerEndpoint(reactor, args, kwargs)

    def parseStreamClient(self, reactor: object, *args: Any, **kwargs: Any) -> Any:
        from heartbeat_tw._connection.endpoints import ClientEndpoint

        return ClientEndpoint(reactor, args, kwargs)


heartbeatParser = HeartbeatParser()
