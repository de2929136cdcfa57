"""The daemon's own HTTP requests, which leave nothing of their URL in the log."""

from typing import Any

from treq.client import HTTPClient
from twisted.internet.interfaces import IStreamClientEndpoint
from twisted.web.client import Agent, BrowserLikePolicyForHTTPS, HTTPConnectionPool
from twisted.web.iweb import IPolicyForHTTPS
from zope.interface import implementer


@implementer(IStreamClientEndpoint)
class _QuietEndpoint:
    def __init__(self, endpoint: Any) -> None:
        self._endpoint = endpoint

    def connect(self, factory: Any) -> Any:
        factory.noisy = False  # or it logs the host as it starts and stops
        return self._endpoint.connect(factory)


class _QuietPool(HTTPConnectionPool):
    def getConnection(self, key: object, endpoint: Any) -> Any:
        return super().getConnection(key, _QuietEndpoint(endpoint))


def quietClient(reactor: Any, policy: IPolicyForHTTPS | None = None) -> HTTPClient:
    pool = _QuietPool(reactor, persistent=False)  # type: ignore[no-untyped-call]
    return HTTPClient(Agent(reactor, policy or BrowserLikePolicyForHTTPS(), pool=pool))
