"""The event stream: Server-Sent Events, as the daemon writes them and a client reads them."""

import json
from typing import Any, NamedTuple

from heartbeat_tw._wire.lines import LineCutter
from heartbeat_tw._wire.record import toJSON

RESET = "reset"  # the last event of a stream that cannot go on: list again, then watch
STATUS = "status"  # whether the daemon's own view is out of date

_MAX_LINE = 65536


def changeFrame(revision: str, data: str) -> bytes:
    return f"id: {revision}\ndata: {data}\n\n".encode()


def keepAliveFrame(revision: str) -> bytes:
    # The id moves a quiet watcher's resume point past the events that it filters out.
    return f": keep-alive\nid: {revision}\n\n".encode()


def resetFrame(reason: str) -> bytes:
    return f"event: {RESET}\ndata: {toJSON({'reason': f'start again: {reason}'})}\n\n".encode()


def statusFrame(outOfDate: bool) -> bytes:
    return f"event: {STATUS}\ndata: {toJSON({'outOfDate': outOfDate})}\n\n".encode()


class Frame(NamedTuple):
    """A change has no `name`, and a keep-alive has no `data` either."""

    name: str | None
    revision: str | None
    data: Any


class StreamReader:
    """Turns a stream, however it is split, into whole frames."""

    def __init__(self) -> None:
        self._cutter = LineCutter(_MAX_LINE)
        self._fields: dict[str, str] = {}

    def feed(self, data: bytes) -> list[Frame]:
        """Raises `ValueError` for what no daemon would send."""
        frames = []
        for line in self._cutter.feed(data):
            if text := line.decode().rstrip("\r"):
                field, _, value = text.partition(":")
                if field in ("event", "id", "data"):
                    self._fields[field] = value.removeprefix(" ")
            elif self._fields:
                fields, self._fields = self._fields, {}
                body = json.loads(fields["data"]) if "data" in fields else None
                frames.append(Frame(fields.get("event"), fields.get("id"), body))
        return frames
