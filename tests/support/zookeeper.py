"""Asking a ZooKeeper server about itself. The benchmarks use this too."""

import socket
from contextlib import suppress


def facts(port):
    """What `srvr` says; nothing while it is not serving, when it may also never hang up."""
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1) as asking:
        asking.sendall(b"srvr")
        with asking.makefile() as answer:
            return dict(line.strip().split(": ", 1) for line in answer if ": " in line)
    return {}
