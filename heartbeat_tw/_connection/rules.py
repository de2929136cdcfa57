"""What is due when, as functions of timestamps. Nothing here reads a clock or does I/O."""

from enum import Enum
from math import inf
from typing import NamedTuple

GOLDEN = (5**0.5 - 1) / 2

# The silences that are timed: those of the idle events, and for the detector the ones since the
# peer was heard and since the first unanswered ping.
READER, WRITER, ALL, HEARD, PINGED = "readerIdle", "writerIdle", "allIdle", "heard", "pinged"


class Phase(Enum):
    """A connection goes through these in order, though it may skip some."""

    NEW = "not yet connected"
    CONNECTING = "in makeConnection, which may still change the settings and the timer"
    OPEN = "watched"
    CLOSING = "no more events or pings; the timer sees the close through"
    ENDED = "no timer"


NEW, CONNECTING, OPEN, CLOSING, ENDED = Phase


class Silence(NamedTuple):
    """
    A silence that no longer simply counts from the last activity. New activity outdates it.

    @ivar activity: The time of that activity.
    @ivar since: When the current period began.
    @ivar excused: Seconds of the period that are not held against the peer.
    @ivar reported: Whether there has been an event for it.
    """

    activity: float
    since: float
    excused: float = 0.0
    reported: bool = False


def current(silence: Silence | None, activity: float) -> Silence:
    """The silence that has lasted since `activity`, given the one on record."""
    return silence if silence and silence.activity == activity else Silence(activity, activity)


def restarted(silence: Silence, now: float) -> Silence:
    return Silence(silence.activity, now, 0.0, silence.reported)


def reported(silence: Silence, due: float, period: float, now: float) -> Silence:
    """The next period follows on from this one, unless it would be over already."""
    return Silence(silence.activity, due if due + period > now else now, 0.0, True)


def excused(silence: Silence, seconds: float, elapsed: float) -> Silence:
    """With `seconds` more excused, but never more than the `elapsed` part of its period."""
    return silence._replace(excused=max(silence.excused, min(silence.excused + seconds, elapsed)))


def pingDue(
    heard: float,
    wrote: float,
    firstPing: float,
    lastPing: float,
    planned: float,
    interval: float,
    now: float,
) -> float:
    """When to ping: as `planned`, unless traffic both ways has made that needless."""
    if interval == inf:
        return inf
    if heard < firstPing:
        # Look again at the usual time, but give a ping that is still unanswered its interval.
        return planned if planned > now else lastPing + interval
    both = heard if heard < wrote else wrote
    if both > lastPing + interval / 10:  # more than the last ping and its answer
        return both + interval
    return planned


def inStep(planned: float, interval: float, now: float) -> bool:
    """Whether a ping now is the planned one, and not one after traffic or a stall."""
    return 0 <= now - planned < interval / 4


def spread(interval: float, turn: int) -> float:
    """
    A wait of half an interval to a whole one. Successive turns cover that range evenly, in groups
    of eight: neighbours in memory that ping together save cache misses, which are much of the cost.
    """
    return interval * (1 - (turn // 8 * GOLDEN) % 1 / 2)
