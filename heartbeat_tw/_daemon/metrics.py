"""`/metrics`. No label names a member, so its size follows the services alone."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from twisted.internet.threads import deferToThread

from heartbeat_tw._daemon.http import Request
from heartbeat_tw._daemon.watch import Watchers
from heartbeat_tw._registry.core import Registry
from heartbeat_tw._wire.record import FORGOTTEN, LEFT, STATES

if TYPE_CHECKING:
    from prometheus_client import Metric

# The family's name, its help, its labels, and each sample's label values with its value.
Family = tuple[str, str, tuple[str, ...], list[tuple[tuple[str, ...], float]]]


class Metrics:
    def __init__(self, registry: Registry, watchers: Watchers) -> None:
        self._registry = registry
        self._watchers = watchers

    def serve(self, request: Request) -> None:
        # Thousands of services take a while to format, so only the snapshot is taken here.
        deferToThread(_Snapshot(list(self._families())).text).addCallbacks(
            lambda text: request.respond(text, b"text/plain; version=0.0.4; charset=utf-8"),
            lambda failure: request.unavailable(failure.getErrorMessage()),
        )

    def _families(self) -> Iterator[Family]:
        registry = self._registry
        backend, wheel = registry.backend, registry.timer.stats()
        services = backend.view.services if backend.ready else {}
        queues = [((str(n),), queue) for n, queue in enumerate(backend.outbox.queues.values(), 1)]
        yield (
            "members",
            "Members by service and state.",
            ("service", "state"),
            [((name, state), n) for name, s in services.items() for state, n in s.counts.items()],
        )
        yield (
            "transitions_total",
            "Members that entered each state.",
            ("state",),
            [((state,), registry.log.transitions[state]) for state in (*STATES, LEFT, FORGOTTEN)],
        )
        yield (
            "webhook_backlog",
            "Alerts waiting for each webhook, by its place on the command line.",
            ("webhook",),
            [(label, len(queue.alerts)) for label, queue in queues],
        )
        yield (
            "webhook_dropped_total",
            "Alerts dropped from a full queue.",
            ("webhook",),
            [(label, queue.dropped) for label, queue in queues],
        )
        for name, help, value in (
            ("conflicts", "Ids in use twice.", sum(s.conflicts for s in services.values())),
            ("beats_total", "Beats accepted, over HTTP and lines.", registry.beats),
            ("pings_total", "Pings answered.", registry.pings),
            ("watchers", "Open event streams.", len(self._watchers.active)),
            ("wheel_pending", "Timers on the wheel.", wheel.pending),
            ("wheel_lateness_seconds", "The latest that any timer has fired.", wheel.worstLateness),
            (
                "stalled_seconds_total",
                "Time that the daemon was held up.",
                registry.timer.stalledFor,
            ),
            ("degraded", "1 while the state file or ZooKeeper is failing.", bool(backend.problem)),
        ):
            yield name, help, (), [((), value)]


class _Snapshot:
    """A collector for prometheus-client, which is imported on first use as it is slow to load."""

    def __init__(self, families: list[Family]) -> None:
        self._families = families

    def text(self) -> bytes:
        from prometheus_client import generate_latest

        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        from prometheus_client import PROCESS_COLLECTOR
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

        for name, help, labels, samples in self._families:
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            family = kind(f"heartbeat_{name}", help, labels=labels)
            for values, value in samples:
                family.add_metric(values, value)
            yield family
        yield from PROCESS_COLLECTOR.collect()
