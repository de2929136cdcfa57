"""Every setting of the mixins, and its check."""

from collections.abc import Callable
from functools import partial
from typing import Any

from heartbeat_tw._connection.keepalive import TCPKeepalive
from heartbeat_tw._connection.settings import checkIdleTime, checkOptional, checkSeconds
from heartbeat_tw._timer import HashedWheelTimer
from heartbeat_tw.interfaces import IFailureDetector


def _checkInterval(name: str, value: object) -> None:
    if value is not None:
        checkSeconds(name, value)


def _checkDetector(name: str, value: object) -> None:
    if not IFailureDetector.providedBy(value):
        raise TypeError(f"{name} must be a detector, such as MissedPings(3), not {value!r}")


IDLE_CHECKS: dict[str, Callable[[str, Any], None]] = {
    "readerIdleTime": checkIdleTime,
    "writerIdleTime": checkIdleTime,
    "allIdleTime": checkIdleTime,
    "closeGrace": partial(checkSeconds, least=0),
    "idleTimer": partial(checkOptional, HashedWheelTimer),
    "tcpKeepalive": partial(checkOptional, TCPKeepalive),
}
HEARTBEAT_CHECKS = {
    **IDLE_CHECKS,
    "pingInterval": _checkInterval,
    "failureDetector": _checkDetector,
}


def checkSettings(owner: Any, checks: dict[str, Callable[[str, Any], None]]) -> None:
    """Raise an error that names the first bad setting of a protocol or of its class."""
    isClass = isinstance(owner, type)
    label = (owner if isClass else type(owner)).__name__
    for name, check in checks.items():
        value = getattr(owner, name)
        if not (isClass and hasattr(value, "__get__")):  # a property has no value yet
            check(f"{label}.{name}", value)
