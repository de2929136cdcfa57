"""
One scheduled call, which is also a link in its slot's circular list.

- A call is pending exactly while `_func` is not None. Once it is over, `_args` says why: it holds
  the exception to raise, or a `Packed` of the whole call if the wheel was stopped.
- While it is pending, `_args` is a tuple of the arguments, or the only argument itself if that is
  no tuple. Most calls have one, and so need no second object. A call with keywords has a
  `Packed` for its function.
- A pending call's slot opens no later than the tick of `_deadline`. So postponing only has to
  store the new deadline: the wheel moves the call when it reaches the old slot.
- A list's head is an otherwise blank `WheelCall`, so that every link has one type. Both
  neighbours hold each link, so freeing one never sets off a chain that could overflow the stack.
"""

from __future__ import annotations

import time as systemTime  # a call has a `time` too, and Cython takes that for a clash
from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any

from twisted.internet.error import AlreadyCalled, AlreadyCancelled
from twisted.internet.interfaces import IDelayedCall
from zope.interface import classImplements


class Packed:
    """A function with all its arguments, for what does not fit in a `WheelCall`'s own fields."""

    __slots__ = ("args", "func", "keywords")

    def __init__(
        self, func: Callable[..., object], args: tuple[object, ...], keywords: dict[str, object]
    ) -> None:
        self.func = func
        self.args = args
        self.keywords = keywords

    def __call__(self) -> None:
        self.func(*self.args, **self.keywords)


class Owner:
    """
    What a call needs of its wheel.

    @ivar monotonic: Gives the time on the wheel's own timeline, which is never set back.
    """

    def __init__(self, name: str, monotonic: Callable[[], float]) -> None:
        self.name = name
        self.monotonic = monotonic
        # Hot paths then call time.monotonic() by name, which compiles to a direct C call.
        self._systemTime = getattr(monotonic, "__module__", None) == "time"
        self._made = self._ended = 0  # a call ends by being fired, cancelled or abandoned

    def _listFor(self, deadline: float, now: float) -> WheelCall:
        """The list for a call that is due at `deadline`. The wheel will wake in time for it."""
        raise NotImplementedError

    def _rest(self) -> None:
        """The last pending call has been cancelled."""

    def _epoch(self) -> float:
        """What to add to `monotonic()` to get the clock's `seconds()`."""
        raise NotImplementedError

    def _refusal(self) -> Exception:
        """Why the wheel takes no call now."""
        raise NotImplementedError


class WheelCall:
    """What a wheel's `callLater` returns: an `IDelayedCall`."""

    # Six slots fill an 80-byte block, and having no __init__ saves a frame on every call.
    __slots__ = ("_args", "_deadline", "_func", "_next", "_prev", "_wheel")

    _args: Any
    _deadline: float
    _func: Any
    _next: Any
    _prev: Any
    _wheel: Owner

    def getTime(self) -> float:
        """When the call is due, on the scale of the wheel's `seconds()`."""
        return self._deadline + self._wheel._epoch()

    def active(self) -> bool:
        """Whether the call is still to be made."""
        return self._func is not None

    def cancel(self) -> None:
        """Unschedule the call, and let go of its function and arguments."""
        func, args = self._func, self._args  # freed last, since their finalizers may use the wheel
        if func is not None:
            before, after = self._prev, self._next
            before._next = after
            after._prev = before
            self._prev = self._next = self._func = None
            self._args = AlreadyCancelled
            wheel = self._wheel
            wheel._ended = ended = wheel._ended + 1
            if ended == wheel._made:
                wheel._rest()
        elif isinstance(args, Packed):
            self._args = AlreadyCancelled
        else:
            raise args()

    def reset(self, secondsFromNow: float) -> None:
        """Make the call due `secondsFromNow` from now."""
        wheel = self._wheel
        now = systemTime.monotonic() if wheel._systemTime else wheel.monotonic()
        try:
            deadline = now + secondsFromNow
            if deadline >= self._deadline and self._func is not None:
                self._deadline = deadline
                return
        except (TypeError, OverflowError):
            deadline = now + asSeconds("secondsFromNow", secondsFromNow)
        self._move(deadline, now, "secondsFromNow")

    def delay(self, secondsLater: float) -> None:
        """Make the call due `secondsLater` later than it was, or sooner if that is negative."""
        try:
            deadline = self._deadline + secondsLater
            if deadline >= self._deadline and self._func is not None:
                self._deadline = deadline
                return
        except (TypeError, OverflowError):
            deadline = self._deadline + asSeconds("secondsLater", secondsLater)
        self._move(deadline, self._wheel.monotonic(), "secondsLater")

    def _move(self, deadline: float, now: float, argument: str) -> None:
        if self._func is None:
            raise self._wheel._refusal() if isinstance(self._args, Packed) else self._args()
        if deadline != deadline:
            raise ValueError(f"{argument} must give a time, not NaN")
        head = self._wheel._listFor(deadline, now)
        self._deadline = deadline
        self._unlink()
        self._appendTo(head)

    def _asHead(self) -> WheelCall:
        """Make this blank call the head of an empty list."""
        self._prev = self._next = self
        return self

    def _members(self) -> list[WheelCall]:
        """The calls in the list that this is the head of."""
        calls = []
        call = self._next
        while call is not self:
            calls.append(call)
            call = call._next
        return calls

    def _unlink(self) -> None:
        before, after = self._prev, self._next
        before._next = after
        after._prev = before

    def _appendTo(self, head: WheelCall) -> None:
        self._prev = last = head._prev
        self._next = head
        last._next = head._prev = self

    def _abandon(self) -> None:
        """The wheel has stopped. Keep the function and arguments, for whoever takes over."""
        self._args = self._whole()
        self._unlink()
        self._prev = self._next = self._func = None

    def _whole(self) -> Packed | None:
        func, args = self._func, self._args
        if func is None:
            return args if isinstance(args, Packed) else None
        if isinstance(func, Packed):
            return func
        return Packed(func, args if type(args) is tuple else (args,), {})

    @property
    def func(self) -> Callable[..., object] | None:
        """The function, or None once the call was made or cancelled."""
        whole = self._whole()
        return None if whole is None else whole.func

    @property
    def args(self) -> tuple[object, ...]:
        """The function's positional arguments."""
        whole = self._whole()
        return () if whole is None else whole.args

    @property
    def kw(self) -> dict[str, object]:
        """The function's keyword arguments."""
        whole = self._whole()
        return {} if whole is None else whole.keywords

    # IDelayedCall has none of these three, but programs read them from the reactor's calls.

    @property
    def time(self) -> float:
        return self.getTime()

    @property
    def called(self) -> bool:
        return self._func is None and self._args is AlreadyCalled

    @property
    def cancelled(self) -> bool:
        return self._func is None and self._args is AlreadyCancelled

    def __repr__(self) -> str:
        if self.active():
            state = f"due in {self._deadline - self._wheel.monotonic():.3f} s"
        else:
            state = "called" if self.called else "cancelled" if self.cancelled else "stopped"
        what = "" if self.func is None else f" {nameOf(self.func)}"
        return f"<WheelCall{what} on {self._wheel.name!r}: {state}>"


classImplements(WheelCall, IDelayedCall)  # a compiled class cannot have a decorator


def asSeconds(name: str, value: Any) -> float:
    """`value` as a float. An integer too large for one is as good as infinite."""
    if not isinstance(value, (int, float)):
        raise TypeError(f"{name} must be a number of seconds, not {value!r}") from None
    try:
        return float(value)
    except OverflowError:
        return inf if value > 0 else -inf


def nameOf(func: Any) -> str:
    """What to call `func` in a log."""
    while isinstance(func, (Packed, partial)):
        func = func.func
    if not hasattr(func, "__qualname__"):
        func = type(func)  # a callable object, whose repr might be huge, secret or broken
    return ".".join(filter(None, [getattr(func, "__module__", None), func.__qualname__]))
