"""
Standing in for a method on one instance.

A proxy would change a transport's identity and hide interfaces that it gains later, and a method
of a base class is skipped by an override that does not call `super()`. An instance attribute has
neither fault. Each makes a reference cycle, so each is removed when the connection ends.
"""

from collections.abc import Callable
from typing import Any


def putBack(owner: object, name: str, method: object) -> None:
    """With the stand-in deleted, set `method` again unless the class supplies it."""
    if getattr(owner, name, None) != method:
        setattr(owner, name, method)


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
            delattr(self._owner, self._name)
            putBack(self._owner, self._name, self._original)
