"""One visit of a Directory to one daemon: its lists and its event stream, over one connection."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode, urlsplit

from treq import collect
from treq.client import HTTPClient
from twisted.internet.defer import Deferred
from twisted.internet.endpoints import wrapClientTLS
from twisted.internet.interfaces import IStreamClientEndpoint
from twisted.web.client import Agent, BrowserLikePolicyForHTTPS, HTTPConnectionPool
from twisted.web.http_headers import Headers
from twisted.web.iweb import IAgentEndpointFactory, IPolicyForHTTPS
from zope.interface import implementer

from heartbeat_tw._connection import IdleEvent
from heartbeat_tw._connection.wrapper import IdleWrapper
from heartbeat_tw._timer import HashedWheelTimer
from heartbeat_tw._wire.stream import Frame, StreamReader
from heartbeat_tw._wire.values import shown
from heartbeat_tw.client._arguments import textFrom
from heartbeat_tw.client._connections import Connections, hostEndpoint, within
from heartbeat_tw.client._errors import Refused
from heartbeat_tw.client._rota import Daemon
from heartbeat_tw.client._view import Member, memberFrom

PAGE = 2000
BEHIND = "its own view is out of date"


def endpointForURL(reactor: object, url: str, tls: IPolicyForHTTPS | None) -> Any:
    try:
        parts = urlsplit(textFrom("daemon's URL", url))
        host, port = parts.hostname, parts.port
    except ValueError as error:
        raise ValueError(f"{url!r} is not a URL: {error}") from None
    if "@" in parts.netloc:
        raise ValueError("a daemon's URL takes no user or password: give token= instead")
    if parts.scheme not in ("http", "https") or not host or parts.query or parts.fragment:
        raise ValueError(f"a daemon's URL is like 'http://HOST:8741', not {url!r}")
    if parts.scheme == "http":
        if tls is not None:
            raise ValueError(f"tls is given, but {url!r} is not https")
        return hostEndpoint(reactor, host, port or 80)
    creator = (tls or BrowserLikePolicyForHTTPS()).creatorForNetloc(
        host.encode("idna"), port or 443
    )
    return wrapClientTLS(creator, hostEndpoint(reactor, host, port or 443))


class Settings(NamedTuple):
    service: str
    token: str | None
    timeout: float
    timer: HashedWheelTimer


class _Watched(IdleWrapper):
    closeGrace = 0
    silent: Callable[[], object]

    def readerIdle(self, event: IdleEvent) -> None:
        self.silent()


@implementer(IAgentEndpointFactory, IStreamClientEndpoint)
class Visit:
    """
    Whatever it is asked for, it connects to its own daemon only.

    @ivar cause: Why it was ended, which says more than the error that its request then gets.
    @ivar behind: The daemon says that it is out of date.
    """

    def __init__(self, daemon: Daemon, settings: Settings) -> None:
        self.daemon = daemon
        self.cause: Exception | None = None
        self.behind = False
        self._settings = settings
        self._connections = Connections()
        self._pool = HTTPConnectionPool(settings.timer)
        self._pool.retryAutomatically = False
        self._client = HTTPClient(Agent.usingEndpointFactory(settings.timer, self, self._pool))

    def endpointForURI(self, uri: object) -> IStreamClientEndpoint:
        return self

    def connect(self, protocolFactory: Any) -> Deferred[Any]:
        _, _, timeout, timer = self._settings

        def build(addr: object) -> _Watched:
            watched = _Watched(protocolFactory.buildProtocol(addr))
            watched.idleTimer, watched.readerIdleTime = timer, timeout
            watched.silent = lambda: self.end(TimeoutError(f"silent for {timeout:g} s"))
            return watched

        connecting = self._connections.connect(self.daemon.endpoint, build, lambda *_: None)
        return within(timeout, timer, connecting)

    def end(self, cause: Exception) -> Deferred[None]:
        """Fires when no timer or socket is left."""
        self.cause = self.cause or cause
        self._pool.closeCachedConnections()
        return self._connections.close()

    async def _get(self, path: str) -> Any:
        if self.cause is not None:
            raise self.cause
        token = self._settings.token
        response: Any = await self._client.get(
            self.daemon.name.rstrip("/") + path,
            headers=Headers({"Authorization": [f"Bearer {token}"]} if token else {}),
            allow_redirects=False,
            unbuffered=True,
        )
        if response.code == 200:
            return response
        body = await response.content()
        try:
            reason = json.loads(body)["error"]
        except (ValueError, LookupError, TypeError):
            reason = shown(body)
        passing = response.code >= 500 or response.code in (408, 429)
        raise (ConnectionError if passing else Refused)(f"status {response.code}: {reason}")

    async def _page(self, path: str, evenIfBehind: bool) -> Any:
        page = json.loads(await (await self._get(path)).content())
        self.behind |= page["outOfDate"]
        if self.behind and not evenIfBehind:
            raise ConnectionError(BEHIND)
        return page

    async def list(self, evenIfBehind: bool) -> tuple[dict[str, Member], str]:
        """The members by id, and the revision to watch from."""
        members = {}
        path = f"/v1/services/{quote(self._settings.service, safe='')}?limit="
        if self.daemon.problem == BEHIND:  # it may be asked often, and for long: ask for little
            await self._page(f"{path}1", evenIfBehind)
        path += str(PAGE)
        while path:
            page = await self._page(path, evenIfBehind)
            members.update({each["id"]: memberFrom(each) for each in page["members"]})
            path = page["next"]
        return members, page["revision"]

    async def watch(self, revision: str, receive: Callable[[Frame], None]) -> None:
        """Returns when the stream ends."""
        service, _, timeout, _ = self._settings
        query = {"service": service, "revision": revision, "keepalive": f"{timeout / 3:.3f}"}
        reader = StreamReader()

        def received(data: bytes) -> None:
            for frame in reader.feed(data):
                if self.cause is None:
                    receive(frame)

        await collect(await self._get(f"/v1/events?{urlencode(query)}"), received)
