"""The `heartbeat:` endpoint prefix."""

import re
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from twisted.internet import endpoints
from twisted.internet.defer import Deferred
from twisted.internet.interfaces import IStreamClientEndpoint, IStreamServerEndpoint
from zope.interface import implementer

from heartbeat_tw._connection.durations import secondsIn
from heartbeat_tw._connection.keepalive import TCPKeepalive
from heartbeat_tw._connection.wrapper import IdleTimeoutFactory
from heartbeat_tw._timer import HashedWheelTimer

_EXAMPLE = "as in heartbeat:readerIdle=60:tcp:8080"


def _seconds(name: str, text: str) -> Any:
    if (seconds := secondsIn(text)) is None:
        raise ValueError(f"{name} must be a time such as 60, 90s or 5m, not {text!r}")
    return seconds


def _keepalive(name: str, text: str) -> TCPKeepalive | None:
    word, parts = text.strip().lower(), text.split(",")
    if word in ("yes", "true", "on"):
        return TCPKeepalive()
    if word in ("no", "false", "off", "0"):
        return None
    if len(parts) > 4:
        raise ValueError(f"{name} must be yes or IDLE[,INTERVAL[,PROBES[,TIMEOUT]]], not {text!r}")
    return TCPKeepalive(*(_seconds(name, part) for part in parts))


_OPTIONS: dict[str, Callable[[str, str], object]] = {
    "readerIdle": _seconds,
    "allIdle": _seconds,
    "closeGrace": _seconds,
    "keepalive": _keepalive,
}


def _parse(
    reactor: Any, args: tuple[str, ...], keywords: dict[str, str]
) -> tuple[str, Callable[[Any], Any]]:
    """The inner endpoint's description, and what wraps a factory."""
    names = {name.lower(): name for name in _OPTIONS}
    options: dict[str, Any] = {}
    # quoteStringArgument leaves "=" alone, which would turn an argument into a keyword.
    quote = partial(re.sub, r"[\\:=]", r"\\\g<0>")
    inner = [quote(arg) for arg in args]
    for key, text in keywords.items():
        word = key.strip().lower()
        if name := names.get(word):
            options[name] = _OPTIONS[name](name, text)
        elif "idle" in word:
            raise ValueError(f"heartbeat: takes {', '.join(_OPTIONS)}, but not {key}")
        else:
            inner.append(f"{quote(key)}={quote(text)}")
    if not args:
        raise ValueError(f"heartbeat: needs an endpoint to wrap, {_EXAMPLE}")
    if options.keys() <= {"closeGrace"}:
        raise ValueError(f"heartbeat: needs readerIdle, allIdle or keepalive, {_EXAMPLE}")
    if reactor is not sys.modules.get("twisted.internet.reactor") and hasattr(reactor, "callLater"):
        options["timer"] = HashedWheelTimer(clock=reactor)  # The shared one is on the global one.
    wrap: Callable[[Any], Any] = partial(IdleTimeoutFactory, **options)
    wrap(None)  # refuse bad values now, rather than on listening
    return ":".join(inner), wrap


@implementer(IStreamServerEndpoint)
class ServerEndpoint:
    def __init__(self, reactor: Any, args: tuple[str, ...], keywords: dict[str, str]) -> None:
        description, self._wrap = _parse(reactor, args, keywords)
        self._inner = endpoints.serverFromString(reactor, description)

    def listen(self, protocolFactory: Any) -> Deferred[Any]:
        listening: Deferred[Any] = self._inner.listen(self._wrap(protocolFactory))
        return listening


@implementer(IStreamClientEndpoint)
class ClientEndpoint:
    def __init__(self, reactor: Any, args: tuple[str, ...], keywords: dict[str, str]) -> None:
        description, self._wrap = _parse(reactor, args, keywords)
        self._inner = endpoints.clientFromString(reactor, description)

    def connect(self, protocolFactory: Any) -> Deferred[Any]:
        connecting: Deferred[Any] = self._inner.connect(self._wrap(protocolFactory))
        return connecting.addCallback(lambda wrapper: wrapper.wrappedProtocol)
