"""Real time, real ports and real processes."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from twisted.internet import reactor, task
from twisted.internet.defer import maybeDeferred
from twisted.trial.unittest import SkipTest

from tests.support.ports import freePort as freePort
from tests.support.ports import listening as listening

ROOT = Path(__file__).resolve().parents[2]


def need(program):
    """The path of a program (or file), or a skip that names it."""
    searched = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin", "/sbin"])
    found = program if os.path.isabs(program) else shutil.which(program, path=searched)
    if not found or not os.path.exists(found):
        raise SkipTest(f"{program} is not installed")
    return found


def sleep(seconds):
    return task.deferLater(reactor, seconds)


async def eventually(check, timeout=20.0, what=None):
    """Poll `check` (plain or async) until it gives something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (result := await maybeDeferred(check)):
        if time.monotonic() > deadline:
            raise AssertionError(f"not within {timeout} s: {what or check}")
        await sleep(0.02)
    return result


def scratch(case):
    """A directory, with a short path, that lasts as long as the test."""
    path = tempfile.mkdtemp(prefix="hb")
    case.addCleanup(shutil.rmtree, path, ignore_errors=True)
    return Path(path)


class Child:
    """A process that is killed when the test ends. Its stdout and stderr are in `output`."""

    def __init__(self, case, *argv, **popen):
        self._log = scratch(case) / "output"
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [str(arg) for arg in argv],
                **{"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, **popen},
            )
        case.addCleanup(self.kill)

    @classmethod
    def python(cls, case, *argv, **popen):
        return cls(case, sys.executable, "-u", *argv, **popen)

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    async def says(self, text, timeout=20.0):
        try:
            await eventually(lambda: text in self.output, timeout)
        except AssertionError:
            raise AssertionError(f"no {text!r} in:\n{self.output}") from None

    async def exits(self, timeout=20.0):
        await eventually(lambda: self.process.poll() is not None, timeout, "the process exits")
        return self.process.returncode

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self):
        self.process.kill()
        self.process.wait()
