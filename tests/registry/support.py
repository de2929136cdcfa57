from twisted.internet.task import Clock

from heartbeat_tw._registry.core import Registry
from heartbeat_tw._registry.member import Session
from heartbeat_tw._timer import HashedWheelTimer
from heartbeat_tw._wire.record import parseChange


class Rig:
    """A registry on a simulated clock, whose members are all of the service `web`."""

    def __init__(self, now=1000, backend=None, **settings):
        self.clock = Clock()
        self.clock.advance(now)
        self.timer = HashedWheelTimer(clock=self.clock)
        self.registry = Registry(self.timer, **settings)
        if backend:
            backend(self.registry)
        self.registry.start()
        self.hungUp = []

    def connect(self):
        session = Session(lambda: self.hungUp.append(session))
        return session

    def beat(self, id, session=None, **fields):
        return self.registry.beat("web", id, parseChange(fields.items()), session)

    def advance(self, seconds, pinging=(), every=1):
        for _ in range(int(seconds / every)):
            self.clock.advance(every)
            for session in pinging:
                self.registry.ping(session)
        self.clock.advance(seconds % every)

    def stall(self, seconds):
        """Time passes as it does for a process that is stopped."""
        self.timer.stalledFor += seconds
        self.timer.resumedAt = self.clock.seconds() + seconds
        self.clock.advance(seconds)

    def member(self, id):
        self.clock.advance(0)
        return self.registry.roster.get("web", id)

    def state(self, id):
        return getattr(self.member(id), "state", None)

    def events(self):
        self.clock.advance(0)
        return self.registry.log.after(0, 10**6)

    def history(self, id):
        return [event.state for event in self.events() if event.id == id]
