"""The event stream: Server-Sent Events, as the daemon writes them."""

from heartbeat_tw._wire.record import toJSON

RESET = "reset"  # the last event of a stream that cannot go on: list again, then watch
STATUS = "status"  # whether the daemon's own view is out of date


def changeFrame(revision: str, data: str) -> bytes:
    return f"id: {revision}\ndata: {data}\n\n".encode()


def keepAliveFrame(revision: str) -> bytes:
    # The id moves a quiet watcher's resume point past the events that it filters out.
    return f": keep-alive\nid: {revision}\n\n".encode()


def resetFrame(reason: str) -> bytes:
    return f"event: {RESET}\ndata: {toJSON({'reason': f'start again: {reason}'})}\n\n".encode()


def statusFrame(outOfDate: bool) -> bytes:
    return f"event: {STATUS}\ndata: {toJSON({'outOfDate': outOfDate})}\n\n".encode()
