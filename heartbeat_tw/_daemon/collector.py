"""
Keeps Python's cycle collector from pausing a large registry.

A full collection visits every member, which takes a third of a second for a million. Members form
no garbage cycles, so they are frozen: still freed when unused, but never visited. A cycle that is
alive at that moment is never freed, so it is done only as the registry reaches a new largest size.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from heartbeat_tw._registry.view import View

_GROWTH = 50_000  # members


@contextmanager
def loading(view: View) -> Iterator[None]:
    """Goes around the registry's start, and looks after the collector from then on."""
    frozenAt = 0

    def freezeGrowth() -> None:
        nonlocal frozenAt
        if view.roster.size >= frozenAt + _GROWTH:
            frozenAt = view.roster.size
            if gc.isenabled():
                gc.collect(1)
            gc.freeze()

    gc.set_threshold(50_000, 2, 20)
    gc.disable()
    try:
        yield
        freezeGrowth()
    finally:
        gc.enable()
    view.observers.append(freezeGrowth)
