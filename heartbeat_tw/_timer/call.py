"""
One scheduled call, which is also a link in its slot's circular list.

- A call is pending exactly while `_args` is not None. (Looking at a link instead would pull a
  neighbour into the CPU's cache.) Once it is over, `_prev` holds the exception that says why.
- A pending call's slot opens no later than the tick of `_deadline`. So postponing only has to
  store the new deadline: the wheel moves the call when it reaches the old slot.
- A list's head is an otherwise blank `WheelCall`, so that the interpreter sees one type at every
  link. Lists, unlike sets, never pause to grow.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from math import inf
from typing import TYPE_CHECKING, Any, cast

from twisted.internet.error import AlreadyCancelled
from twisted.internet.interfaces import IDelayedCall
from zope.interface import implementer

from heartbeat_tw._timer.errors import TimerStopped

if TYPE_CHECKING:
    from heartbeat_tw._timer.wheel import HashedWheelTimer


class Packed(partial[object]):
    """A function with the arguments that do not fit in `WheelCall._args`, such as keywords."""


@implementer(IDelayedCall)
class WheelCall:
    """What `HashedWheelTimer.callLater` returns."""

    # Six slots fill an 80-byte block, and having no __init__ saves a frame on every call.
    __slots__ = ("_args", "_deadline", "_func", "_next", "_prev", "_wheel")

    _args: Any
    _deadline: float
    _func: Any
    _next: Any
    _prev: Any
    _wheel: HashedWheelTimer

    def getTime(self) -> float:
        """When the call is due, on the scale of the wheel's `seconds()`."""
        return self._deadline + self._wheel._alarm.epoch()

    def active(self) -> bool:
        """Whether the call is still to be made."""
        return self._args is not None

    def cancel(self) -> None:
        """Unschedule the call, and let go of its function and arguments."""
        if self._args is not None:
            before = self._prev
            before._next = after = self._next
            after._prev = before
            wheel = self._wheel
            wheel._ended = ended = wheel._ended + 1
            if ended == wheel._made:
                wheel._rest()
        elif self._prev is not TimerStopped:
            raise self._refusal()
        self._prev = AlreadyCancelled
        self._next = self._func = self._args = None

    def reset(self, secondsFromNow: float) -> None:
        """Make the call due `secondsFromNow` from now."""
        monotonic = self._wheel.monotonic  # quicker than calling it as a method
        try:
            deadline = monotonic() + secondsFromNow
            if deadline >= self._deadline and self._args is not None:
                self._deadline = deadline
                return
        except (TypeError, OverflowError):
            deadline = monotonic() + asSeconds("secondsFromNow", secondsFromNow)
        self._move(deadline, "secondsFromNow")

    def delay(self, secondsLater: float) -> None:
        """Make the call due `secondsLater` later than it was, or sooner if that is negative."""
        try:
            deadline = self._deadline + secondsLater
            if deadline >= self._deadline and self._args is not None:
                self._deadline = deadline
                return
        except (TypeError, OverflowError):
            deadline = self._deadline + asSeconds("secondsLater", secondsLater)
        self._move(deadline, "secondsLater")

    def _move(self, deadline: float, argument: str) -> None:
        if self._args is None:
            raise self._refusal()
        if deadline != deadline:
            raise ValueError(f"{argument} must give a time, not NaN")
        wheel = self._wheel
        head = wheel._listFor(deadline, wheel.monotonic())
        self._deadline = deadline
        self._unlink()
        append(head, self)

    def _unlink(self) -> None:
        before = self._prev
        before._next = after = self._next
        after._prev = before

    def _abandon(self) -> None:
        """The wheel has stopped. Keep the function and arguments, for whoever takes over."""
        self._unlink()
        self._func = Packed(cast(Any, self.func), *self.args, **self.kw)
        self._prev = TimerStopped
        self._next = self._args = None

    def _refusal(self) -> Exception:
        if self._prev is TimerStopped:
            return self._wheel._stoppedError()
        error: Exception = self._prev()
        return error

    @property
    def func(self) -> Callable[..., object] | None:
        """The function, or None once the call was made or cancelled."""
        func: Callable[..., object] | None = self._func
        return func.func if isinstance(func, Packed) else func

    @property
    def args(self) -> tuple[object, ...]:
        """The function's positional arguments."""
        return (self._func.args if isinstance(self._func, Packed) else ()) + (self._args or ())

    @property
    def kw(self) -> dict[str, object]:
        """The function's keyword arguments."""
        return self._func.keywords if isinstance(self._func, Packed) else {}

    def __repr__(self) -> str:
        if not hasattr(self, "_wheel"):
            return "<head of a slot>"
        if self.active():
            state = f"due in {self._deadline - self._wheel.monotonic():.3f} s"
        else:
            state = self._prev.__name__
        what = "" if self._func is None else f" {nameOf(self._func)}"
        return f"<WheelCall{what} on {self._wheel.name!r}: {state}>"


def asSeconds(name: str, value: Any) -> float:
    """`value` as a float. An integer too large for one is as good as infinite."""
    if not isinstance(value, int | float):
        raise TypeError(f"{name} must be a number of seconds, not {value!r}") from None
    try:
        return float(value)
    except OverflowError:
        return inf if value > 0 else -inf


def nameOf(func: Any) -> str:
    """What to call `func` in a log."""
    while isinstance(func, partial):
        func = func.func
    if not hasattr(func, "__qualname__"):
        func = type(func)  # a callable object, whose repr might be huge, secret or broken
    return ".".join(filter(None, [getattr(func, "__module__", None), func.__qualname__]))


def newList() -> WheelCall:
    """The head of an empty list."""
    head = WheelCall()
    head._prev = head._next = head
    return head


def append(head: WheelCall, call: WheelCall) -> None:
    last = call._prev = head._prev
    call._next = head
    last._next = head._prev = call


def members(head: WheelCall) -> Iterator[WheelCall]:
    call = head._next
    while call is not head:
        yield call
        call = call._next
