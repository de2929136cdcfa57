"""The shell commands of `--check` and `--exec`."""

import os
import signal
import subprocess
from contextlib import suppress
from tempfile import TemporaryFile

from twisted.internet.defer import Deferred, succeed
from twisted.internet.threads import deferToThread

from heartbeat_tw._cli.child import describeEnd


def runShell(command: str, given: bytes = b"", quiet: bool = False) -> Deferred[str | None]:
    """
    Gives what went wrong, or None if it succeeded. Cancelling kills it and its children.

    @param given: Its standard input.
    @param quiet: Discard its output.
    """
    output = subprocess.DEVNULL if quiet else None
    try:
        with TemporaryFile() as stdin:  # a pipe would need feeding, and breaks if it is not read
            stdin.write(given)
            stdin.seek(0)
            process = subprocess.Popen(
                command,
                shell=True,
                stdin=stdin,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
    except OSError as error:
        return succeed(f"it could not be started: {error}")

    def kill(_: object) -> None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    def ended(status: int) -> None:
        if not outcome.called:
            outcome.callback(describeEnd(status) if status else None)

    outcome: Deferred[str | None] = Deferred(kill)
    deferToThread(process.wait).addCallback(ended)
    return outcome
