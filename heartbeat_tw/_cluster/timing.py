"""
How long a daemon waits for what. All are in seconds.

No answer depends on these for being stored: the version check sees to that. What they ensure is
that a daemon which is cut off turns its clients away before the leader counts their silence.
"""

from typing import NamedTuple

PULSE = 0.1  # between the leader's messages on a link, each of which the follower answers
LATE = 0.35  # a follower that has not answered for this long may have pings to tell of
FRESH = 1.0  # a request that was held up for longer may have been overtaken by its client's next
WAIT = 2.0  # for a leader, before requests are refused
SESSION_WAIT = 0.3  # the same on a session, whose pongs are behind them and must not be late
PROBE = 0.5  # between questions to ZooKeeper, or to the other daemons in its absence
STORE = 1.5  # for an answer from ZooKeeper, before changes are refused
OUT_OF_DATE = 4.0  # without proof that the view is current, before readers are told
MAX_SKEW = 30.0  # between the leader's clock and ZooKeeper's


class Timing(NamedTuple):
    """The times that follow from the session timeout."""

    session: float

    @property
    def silence(self) -> float:
        """On a link, before it is given up and the leader is challenged."""
        return self.session / 4

    @property
    def closed(self) -> float:
        """From a challenged leader whose port is closed, before it is replaced."""
        return min(0.7, self.silence)

    @property
    def doubt(self) -> float:
        """
        For which a leader answers beats with no proof that it has not been replaced, and so for
        which a challenge has to go unanswered.
        """
        return max(self.silence, STORE + PROBE)

    @property
    def lease(self) -> float:
        """For which a daemon vouches without a leader. It outlasts a frozen one's replacement."""
        return self.silence + self.doubt + 1.5
