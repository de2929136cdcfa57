"""Alerts that wait to be delivered: one bounded queue for each webhook."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping

from heartbeat_tw._registry.events import Event

MAX_BYTES = 64_000_000


def alertText(event: Event, eventId: str) -> str:
    return f'{{"eventId":"{eventId}",{event.fields()}}}'


class Queue:
    """Alerts as JSON text, each under a number that is higher than the one before."""

    def __init__(self, maxBytes: int) -> None:
        self.alerts: deque[tuple[int, str]] = deque()
        self.cursor = 0  # everything up to this number has been delivered or dropped
        self.dropped = 0
        self.room = maxBytes
        self.onAlerts: Callable[[], object] = lambda: None

    def advance(self, number: int) -> None:
        while self.alerts and self.alerts[0][0] <= number:
            self.room += len(self.alerts.popleft()[1])
        self.cursor = max(self.cursor, number)


class Outbox:
    """A backend fills it and stores its cursors; the webhooks empty it."""

    def __init__(self, hooks: Iterable[str] = (), maxBytes: int = MAX_BYTES) -> None:
        self.queues = {hook: Queue(maxBytes) for hook in hooks}
        self.onProgress: Callable[[], object] = lambda: None

    def cursors(self) -> dict[str, int]:
        return {hook: queue.cursor for hook, queue in self.queues.items()}

    def reset(self, cursors: Mapping[str, int]) -> None:
        """Empty the queues, and take only what comes after `cursors` from now on."""
        for hook, queue in self.queues.items():
            if queue.alerts:
                queue.advance(queue.alerts[-1][0])
            queue.cursor = cursors.get(hook, 0)

    def extend(self, alerts: Iterable[tuple[int, str]]) -> None:
        for alert in alerts:
            for queue in self.queues.values():
                if alert[0] > queue.cursor:
                    queue.alerts.append(alert)
                    queue.room -= len(alert[1])
                    while queue.room < 0:  # The newest alerts say most about the present.
                        queue.advance(queue.alerts[0][0])
                        queue.dropped += 1
        for queue in self.queues.values():
            queue.onAlerts()

    def delivered(self, hook: str, number: int) -> None:
        self.queues[hook].advance(number)
        self.onProgress()
