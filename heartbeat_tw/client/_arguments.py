"""The arguments that the clients have in common."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from heartbeat_tw._net.endpoints import endpointFrom
from heartbeat_tw._timer import HashedWheelTimer
from heartbeat_tw._wire.values import checkName


@cache
def _defaultTimer() -> HashedWheelTimer:
    # The shared wheel's tick is as long as the shortest ttl.
    return HashedWheelTimer(tick=0.01, name="heartbeat-clients")


def timerFrom(timer: HashedWheelTimer | None) -> HashedWheelTimer:
    if not isinstance(timer, HashedWheelTimer | None):
        raise TypeError(f"timer must be a HashedWheelTimer, not {timer!r}")
    return timer or _defaultTimer()


def textFrom(what: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"the {what} must be a str, not {type(value).__name__}")
    return value


def nameFrom(what: str, value: object) -> str:
    return checkName(what, textFrom(what, value))


def oneOrMore(what: str, given: Any) -> list[Any]:
    """One string stands for a list of one, not for its letters."""
    many = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    items = list(given) if many else [given]
    if not items:
        raise ValueError(f"{what} is empty: give at least one")
    return [item.strip() if isinstance(item, str) else item for item in items]


def asEndpoint(reactor: object, given: Any) -> Any:
    if hasattr(given, "connect"):
        return given
    if not isinstance(given, str):
        raise TypeError(f"expected an endpoint, or a string such as 'tcp:HOST:PORT', not {given!r}")
    return endpointFrom(reactor, given.strip())


def endpointsFrom(reactor: object, what: str, given: Any) -> dict[str, Any]:
    """Endpoints, by the name that messages give them."""
    return {str(each): asEndpoint(reactor, each) for each in oneOrMore(what, given)}
