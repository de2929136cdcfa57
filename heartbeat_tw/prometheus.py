"""`connectionStats()` for prometheus-client."""

from collections.abc import Iterator

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from heartbeat_tw._connection import connectionStats

__all__ = ["ConnectionCollector"]


class ConnectionCollector(Collector):
    """
    Reports on this process's watched connections. A scrape may come from any thread.

        prometheus_client.REGISTRY.register(ConnectionCollector())
    """

    def collect(self) -> Iterator[Metric]:
        stats, prefix = connectionStats(), "heartbeat_connection"
        yield GaugeMetricFamily(f"{prefix}s_watched", "Connections watched now.", stats.watched)
        yield CounterMetricFamily(f"{prefix}_pings", "Pings sent.", stats.pings)
        drops = CounterMetricFamily(
            f"{prefix}_drops", "Connections closed as dead or idle.", labels=["cause"]
        )
        for cause, count in stats.drops.items():
            drops.add_metric([cause], count)
        yield drops
        yield CounterMetricFamily(
            f"{prefix}_aborts", "Closes cut short for making no progress.", stats.aborts
        )
        yield HistogramMetricFamily(
            f"{prefix}_round_trip_seconds",
            "Time from a ping to its answer.",
            [(str(le).replace("inf", "+Inf"), n) for le, n in stats.roundTripBuckets.items()],
            stats.roundTripTotal,
        )
