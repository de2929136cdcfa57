"""
A quicker `twisted.python.log.callWithLogger`, in which a reactor runs each I/O event.

Twisted's goes through seven Python functions to give log lines their connection's prefix. This
one builds the same context directly, and leaves anything unusual to Twisted's.
"""

import sys
from collections.abc import Callable
from typing import Any

from twisted.python import context, log

stockCallWithLogger: Any = log.callWithLogger
_tracker = context.theContextTracker
_ILogContext = log.ILogContext


def callWithLogger(logger: Any, func: Callable[..., object], *args: object, **kw: object) -> object:
    try:
        contexts = _tracker.storage.ct.contexts
        prefix = logger.logPrefix()
    except Exception:  # this thread's first context, or a broken logPrefix
        return stockCallWithLogger(logger, func, *args, **kw)
    if context.theContextTracker is not _tracker:
        return stockCallWithLogger(logger, func, *args, **kw)
    # New for each event, since a job for the thread pool takes its context with it.
    fields = (contexts[0][_ILogContext] if len(contexts) == 1 else context.get(_ILogContext)).copy()
    fields["system"] = prefix
    contexts.append({_ILogContext: fields})
    try:
        return func(*args, **kw) if kw else func(*args)
    except KeyboardInterrupt:
        raise
    except BaseException:
        log.err(system=prefix)
        return None
    finally:
        contexts.pop()


def speedUpLogContext() -> None:
    """Put `callWithLogger` where the reactors look for Twisted's, unless another is there."""
    for name in ("twisted.python.log", "twisted.internet.asyncioreactor"):
        module: Any = sys.modules.get(name)
        if module is not None and module.callWithLogger is stockCallWithLogger:
            module.callWithLogger = callWithLogger
