import random

from twisted.logger import LogLevel, formatEvent, globalLogPublisher
from twisted.trial.unittest import SynchronousTestCase

from tests.client.network import Network


def logged(case):
    """The clients' warnings and errors from now on, as text."""
    lines = []

    def observe(event):
        if event["log_namespace"] == "heartbeat_tw.client" and event["log_level"] >= LogLevel.warn:
            lines.append(formatEvent(event))

    globalLogPublisher.addObserver(observe)
    case.addCleanup(globalLogPublisher.removeObserver, observe)
    return lines


class SimulatedCase(SynchronousTestCase):
    """Every test ends by stopping its services, which must leave no timer or socket."""

    def setUp(self):
        self.addCleanup(random.setstate, random.getstate())
        random.seed(self.id())
        self.network = Network()
        self.log = logged(self)
        self._services = []

    def start(self, kind, *args, **kwargs):
        service = kind(*args, timer=self.network.timer, **kwargs)
        self._services.append(service)
        service.startService()
        return service

    def tearDown(self):
        stops = [service.stopService() for service in self._services]
        self.network.until(lambda: all(stop.called for stop in stops), 6, step=0.5)
        self.assertEqual(self.network.leftBehind(), [])
