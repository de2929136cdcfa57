"""Random use of the wheel, checked against a plain dictionary of deadlines."""

import random
from math import inf

from twisted.internet.task import Clock
from twisted.trial.unittest import SynchronousTestCase

from heartbeat_tw._timer import HashedWheelTimer


class Trial:
    """One seeded run. The wheel swallows what callbacks raise, so faults are collected."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.tick = self.random.choice([0.001, 0.1, 0.25, 0.3, 7])
        self.size = self.random.choice([1, 2, 3, 8, 512])
        self.clock = Clock()
        self.clock.advance(self.random.choice([0, 0.05, 1_700_000_000]))
        self.timer = HashedWheelTimer(self.tick, self.size, clock=self.clock)
        self.slack = self.tick * 1.01
        self.deadlines = {}  # the model: each pending call, and when it is due
        self.overdue = set()  # moved to the present or the past, so outside the order of ticks
        self.fired = self.cancelled = 0
        self.faults = []

    def span(self):
        choice, uniform = self.random.choice, self.random.random
        ticks = choice([1, 3, self.size, self.size * 2, self.size**2, self.size**3])
        return choice([0, 1, 1, uniform(), uniform(), uniform() * 3]) * ticks * self.tick

    def expect(self, call, deadline):
        self.deadlines[call] = deadline
        if deadline <= self.clock.seconds():
            self.overdue.add(call)

    def schedule(self):
        delay, cell = self.span() if self.random.random() < 0.97 else inf, []
        cell.append(self.timer.callLater(delay, self.fire, cell))
        self.expect(cell[0], self.clock.seconds() + delay)

    def change(self):
        if not self.deadlines:
            return
        call = self.random.choice(list(self.deadlines))
        seconds = self.span() * self.random.choice([1, 1, -1])
        match self.random.choice(["cancel", "reset", "delay"]):
            case "cancel":
                call.cancel()
                del self.deadlines[call]
                self.cancelled += 1
            case "reset":
                call.reset(seconds)
                self.expect(call, self.clock.seconds() + seconds)
            case "delay":
                call.delay(seconds)
                self.expect(call, self.deadlines[call] + seconds)

    def fire(self, cell):
        [call] = cell
        deadline = self.deadlines.pop(call)
        self.fired += 1
        self.check(deadline <= self.clock.seconds(), "early")
        if call not in self.overdue:
            waiting = [when for other, when in self.deadlines.items() if other not in self.overdue]
            self.check(deadline <= min(waiting, default=inf) + self.slack, "out of order")
        if self.random.random() < 0.4:
            self.random.choice([self.schedule, self.change])()

    def advance(self):
        self.clock.advance(self.random.choice([self.tick, self.tick / 3, self.span()]))
        soonest = min(self.deadlines.values(), default=inf)
        self.check(self.clock.seconds() < soonest + self.slack, "late")

    def check(self, holds, fault):
        if not holds:
            self.faults.append(fault)

    def run(self, steps):
        for _ in range(steps):
            self.random.choice([self.schedule, self.schedule, self.change, self.advance])()
            pending = {call: call.getTime() for call in self.timer.getDelayedCalls()}
            self.check(pending == self.deadlines, "other calls")
            counts = len(pending), self.fired, self.cancelled
            self.check(self.timer.stats()[:3] == counts, "miscounted")
            self.check(len(self.clock.calls) <= bool(pending), "left on the clock")
        self.check(set(self.timer.stop()) == set(self.deadlines), "lost at the end")


class ModelTests(SynchronousTestCase):
    def test_agreesWithTheModel(self):
        for seed in range(150):
            trial = Trial(seed)
            trial.run(300)
            self.assertEqual(trial.faults, [], f"seed {seed}")
            self.assertGreater(trial.fired, 0)
