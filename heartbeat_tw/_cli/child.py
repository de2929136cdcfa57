"""Commands that heartbeatctl starts, and the signals that are meant for them."""

import errno
import os
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from math import inf
from typing import NoReturn

from heartbeat_tw._cli.output import warn

STOPPING = (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT)
_PASSED_ON = (*STOPPING, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_FROM_KEYS = (signal.SIGINT, signal.SIGQUIT)


def onSignals(numbers: Sequence[int], handle: Callable[[int], object]) -> None:
    for number in numbers:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup, which a child inherits
            signal.signal(number, lambda number, frame: handle(number))


class WrappedCommand:
    """
    A child that stands in our place: it has our files, and gets our signals.

    @ivar signals: Those that we have received.
    @ivar onTerminate: Is called, from the signal's handler, for SIGTERM.
    """

    def __init__(self, command: Sequence[str]) -> None:
        self.signals: list[int] = []
        self.onTerminate: Callable[[], object] = lambda: None
        self._process: subprocess.Popen[bytes] | None = None
        self._notStarted = 0
        self._endedAt = inf
        onSignals(_PASSED_ON, self._signalled)
        try:
            process = _start(command)
        except OSError as error:
            warn(f"cannot run {command[0]}: {error.strerror}")
            self._notStarted = 127 if isinstance(error, FileNotFoundError) else 126  # as in a shell
        else:
            early, self._process = list(self.signals), process
            for number in early:
                process.send_signal(number)

    def _signalled(self, number: int) -> None:
        # One that comes with the child's end was sent to us both, and that end is to be reported.
        if number in STOPPING and time.monotonic() > self._endedAt + 1:
            exitLike(-number)
        self.signals.append(number)
        if number == signal.SIGTERM:
            self.onTerminate()
        # A terminal sends its keys' signals to the child too, and twice often means "at once".
        if self._process is not None and not (number in _FROM_KEYS and _inForeground()):
            self._process.send_signal(number)

    def wait(self) -> int:
        """Blocks. Gives the exit status, or minus the signal that killed it."""
        status = self._notStarted if self._process is None else self._process.wait()
        self._endedAt = time.monotonic()
        return status


def _start(command: Sequence[str]) -> "subprocess.Popen[bytes]":
    try:
        return subprocess.Popen(command, close_fds=False)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    # A script with no #! line, which cron would have run.
    return subprocess.Popen(["/bin/sh", "-c", 'exec "$@"', "sh", *command], close_fds=False)


def _inForeground() -> bool:
    with suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def shellStatus(status: int) -> int:
    return status if status >= 0 else 128 - status


def describeEnd(status: int) -> str:
    if status >= 0:
        return f"exit status {status}"
    return f"killed by signal {-status} ({signal.strsignal(-status)})"


def exitLike(status: int) -> NoReturn:
    """A shell ends its script on Ctrl-C only if the command died of the signal itself."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would overwrite the child's
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(shellStatus(status))
