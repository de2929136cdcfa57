"""
The rings of slots, and which slot a deadline belongs in.

Tick `n` is the time `n * tick`, and a deadline belongs to the first tick that is not before it.
A slot of ring 0 holds one tick; a slot of each further ring is as wide as a turn of the one inside.

- A ring hashes slot numbers to lists, for its current turn and the next. Only slots in use exist,
  so their number is bounded by the wheel's size, whatever the number of calls.
- An outer slot opens a whole turn of the ring inside it early. That leaves time to move its calls
  inward a slice at a tick, without holding up calls that are due.
- `queue` is a heap of the slots (never of calls) by opening time. It lets the wheel sleep through
  empty ticks and jump over them.
- Floats put 0.1 + 0.2 a hair past tick 3. So a tick takes in deadlines up to `SLACK` past it and
  opens `SLACK` early, and a call that then turns out not to be due waits for its exact time.
"""

from collections.abc import Callable, Iterator
from heapq import heappop, heappush, heapreplace
from itertools import count
from math import ceil, inf
from typing import Any, NamedTuple

from heartbeat_tw._timer.call import WheelCall, members, newList

SLACK = 0.001  # of a tick
NEVER = 1e12  # seconds; a deadline this far off (31,000 years) does not come


class Slot(NamedTuple):
    opens: float
    serial: int  # settles ties in the heap
    head: WheelCall
    ring: dict[Any, WheelCall]
    key: float
    tick: int  # the first tick that it covers
    latest: float  # the latest deadline that may fire from it; -inf in an outer ring


class Slots:
    """Every call that waits for a time. `opened` is told when a new first slot will open."""

    def __init__(self, tick: float, size: int, opened: Callable[[float], None]) -> None:
        self.rate = 1 / tick
        self.size = max(size, 2)  # rings of one slot would never get wider
        self.rings: list[dict[int, WheelCall]] = [{}, {}]
        self.queue: list[tuple[Any, ...]] = []  # each a Slot's fields: plain tuples are cheaper
        self._exact: dict[float, WheelCall] = {}
        self._never = newList()
        self._serials = count()
        self._opened = opened

    def tickOf(self, time: float) -> int:
        return ceil(time * self.rate - SLACK)

    def endOf(self, tick: int) -> float:
        """The latest deadline that belongs to `tick`."""
        return (tick + SLACK) / self.rate

    def listFor(self, deadline: float, now: float, leaving: Slot | None = None) -> WheelCall:
        """The list for a new call, or for one that is `leaving` a slot without being due."""
        if deadline >= NEVER:
            return self._never
        tick = ceil(deadline * self.rate - SLACK)
        if leaving is not None and tick <= leaving.tick and leaving.latest > -inf:
            return self._exact.get(deadline) or self._add(
                deadline, self._exact, deadline, tick, deadline
            )
        ring, rate, size = self.rings[0], self.rate, self.size
        if head := ring.get(tick):
            return head
        # Generous, so that rounding cannot put calls back in the outer slot that they are leaving.
        current = (ceil(now * rate) + 2) // size
        number = tick // size
        if number <= current + 1:
            return self._add((tick - SLACK) / rate, ring, tick, tick, (tick + SLACK) / rate)

        level, width = 1, size
        while number // size > current // size + 1:
            level, width, number, current = level + 1, width * size, number // size, current // size
        while level >= len(self.rings):
            self.rings.append({})
        ring = self.rings[level]
        return ring.get(number) or self._add(
            ((number - 1) * width - SLACK) / rate, ring, number, number * width, -inf
        )

    def _add(
        self, opens: float, ring: dict[Any, WheelCall], key: float, tick: int, latest: float
    ) -> WheelCall:
        head = ring[key] = newList()
        heappush(self.queue, (opens, next(self._serials), head, ring, key, tick, latest))
        if self.queue[0][2] is head:
            self._opened(opens)
        return head

    def first(self) -> Slot | None:
        """The slot that opens next, once the empty ones before it are dropped."""
        while self.queue:
            _, _, head, ring, key, _, _ = self.queue[0]
            if head._next is not head:
                return Slot._make(self.queue[0])
            heappop(self.queue)
            del ring[key]
            head._next = head._prev = None
        return None

    def clear(self) -> None:
        """Drop every slot. They must all be empty."""
        for _, _, head, ring, key, _, _ in self.queue:
            del ring[key]
            head._next = head._prev = None
        self.queue.clear()

    def pace(self, slot: Slot, now: float) -> None:
        """Leave the rest of a crowded outer slot until the next tick, if there is time."""
        following = self.tickOf(now) + 1
        if following < slot.tick and self.queue[0] == slot:
            heapreplace(self.queue, slot._replace(opens=(following - SLACK) / self.rate))

    def calls(self) -> Iterator[WheelCall]:
        for slot in map(Slot._make, self.queue):
            yield from members(slot.head)
        yield from members(self._never)
