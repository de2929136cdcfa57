"""Asks another daemon directly whether it is running, when ZooKeeper has lost it."""

import ipaddress
import socket
from typing import Any

from hyperlink import URL
from twisted.internet.defer import Deferred, race
from twisted.internet.ssl import CertificateOptions
from twisted.web.iweb import IPolicyForHTTPS
from zope.interface import implementer

from heartbeat_tw._daemon.fetch import quietClient

TIMEOUT = 2


@implementer(IPolicyForHTTPS)
class _AnyCertificate:
    """Nothing secret is sent, and the daemon's own name is what is checked."""

    def creatorForNetloc(self, hostname: bytes, port: int) -> Any:
        return CertificateOptions()


class Prober:
    def __init__(self, reactor: Any, port: Any) -> None:
        self._reactor = reactor
        self._client = quietClient(reactor, _AnyCertificate())
        self._address = port.getHost()

    def url(self) -> str | None:
        host = getattr(self._address, "host", None)
        if host is None:  # a UNIX socket
            return None
        if ipaddress.ip_address(host).is_unspecified:
            host = socket.gethostname()
        return URL("http", host, ("healthz",), port=self._address.port).to_text()

    def answers(self, url: str, name: str) -> Deferred[bool]:
        """Which of HTTP and HTTPS an endpoint string leads to is not known, so both are tried."""

        async def ask(scheme: str) -> bool:
            response = await self._client.get(scheme + url.removeprefix("http"))
            return bool((await response.json())["daemon"] == name)

        asking = [Deferred.fromCoroutine(ask(scheme)) for scheme in ("http", "https")]
        answer = race(asking).addTimeout(TIMEOUT, self._reactor)
        return answer.addCallbacks(lambda first: first[1], lambda failure: False)
