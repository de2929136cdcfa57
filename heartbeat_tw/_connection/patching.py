"""
Standing in for a method on one instance.

A proxy would change a transport's identity and hide interfaces that it gains later, and a method
of a base class is skipped by an override that does not call `super()`. An instance attribute has
neither fault. Each makes a reference cycle, so each is removed when the connection ends.
"""

from collections.abc import Callable
from types import MethodType
from typing import Any


class Borrowed:
    """A callable that was not its owner's own method, made to be called like a class's function."""

    __slots__ = ("method",)

    def __init__(self, method: Callable[..., Any]) -> None:
        self.method = method

    def __call__(self, owner: object, *args: object) -> Any:
        return self.method(*args)


def unbound(owner: object, method: Any) -> Any:
    """`method` as a function of its owner, which unlike a bound method costs no memory to keep."""
    if type(method) is MethodType and method.__self__ is owner:
        return method.__func__
    return Borrowed(method)


def restore(owner: object, name: str, function: Any) -> None:
    """Put back what `unbound` was given."""
    delattr(owner, name)
    if type(function) is Borrowed and getattr(owner, name, None) != function.method:
        setattr(owner, name, function.method)


class Interception:
    """Has `owner.name(*args)` call `hook(original, *args)`, until `undo`. Not for hot paths."""

    __slots__ = ("_hook", "_name", "_original", "_owner")

    def __init__(self, owner: object, name: str, hook: Callable[..., Any]) -> None:
        self._owner = owner
        self._name = name
        self._hook: Callable[..., Any] | None = hook
        self._original = getattr(owner, name)
        setattr(owner, name, self)

    def __call__(self, *args: object, **kwargs: object) -> Any:
        if self._hook is None:
            return self._original(*args, **kwargs)
        return self._hook(self._original, *args, **kwargs)

    def undo(self) -> None:
        """Step out; or, if something now stands in front of this, pass calls straight on."""
        self._hook = None
        if getattr(self._owner, self._name) is self:
            restore(self._owner, self._name, Borrowed(self._original))
