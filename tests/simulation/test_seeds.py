"""The first seeds, in parts so that they can run in parallel. See `__main__` for more."""

from twisted.trial.unittest import SynchronousTestCase

from heartbeat_tw._cluster import election
from tests.simulation.scenario import run

PARTS, SEEDS = 10, 20


class SeedTests(SynchronousTestCase):
    def test_sameSeedSameStory(self):
        self.assertEqual(run(3).story, run(3).story)

    def test_missingVersionCheckIsCaught(self):
        self.patch(election, "fence", lambda leader: [])
        with self.assertRaisesRegex(AssertionError, "seed .*(two events are|differs by|shows)"):
            for seed in range(PARTS * SEEDS):
                run(seed, faults=["loseZooKeeper"])  # All faults take some 50 seeds to show it.


def _part(first):
    def test(self):
        for seed in range(first, first + SEEDS):
            run(seed)

    return test


for _first in range(0, PARTS * SEEDS, SEEDS):
    setattr(SeedTests, f"test_from{_first:03}", _part(_first))
