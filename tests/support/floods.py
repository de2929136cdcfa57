"""
Clients that ask for far more than their share, on loopback.

The benchmarks use this too, so it installs no reactor.
"""

import resource
import selectors
import socket
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

HEADROOM = 400_000_000  # bytes of address space that a flooded daemon may add


class Crowd(NamedTuple):
    """
    Connections that all send `script`: for ever if they `repeat`, and otherwise once.

    Those that `abandon` close 20 ms later, and connect again.
    """

    count: int
    script: bytes
    port: str = "http"
    reads: bool = False
    repeat: bool = True
    abandon: bool = False


def get(path):
    return f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode()


def changes(count):
    lines = (b"beat busy m%d v=%d\n" % (n % 100, n) for n in range(3000))
    return Crowd(count, b"".join(lines), "lines", reads=True)


def watchers(count, query="", reads=False):
    return Crowd(count, get(f"/v1/events?{query}"), reads=reads, repeat=False)


def population(members, services):
    """Lines that register the service `big`, and that many services of one member."""
    lines = [f"beat big m{n} ttl=1h address=host-{n}.example:80" for n in range(members)]
    return lines + [f"beat service-{n} m ttl=1h" for n in range(services)]


def capMemory(pid):
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[0])
    cap = pages * resource.getpagesize() + HEADROOM
    resource.prlimit(pid, resource.RLIMIT_AS, (cap, cap))


def residentBytes(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * resource.getpagesize()


def flood(ports, crowds, seconds, stopped=lambda: False, started=lambda: None):
    """Keep it up for `seconds`, or until `stopped`. Returns the bytes that were sent."""
    sent = 0
    with ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())
        abandoning = [crowd for crowd in crowds if crowd.abandon]
        for crowd in crowds:
            for _ in range(0 if crowd.abandon else crowd.count):
                client = stack.enter_context(_connect(ports, crowd))
                if (
                    events := crowd.reads * selectors.EVENT_READ
                    | crowd.repeat * selectors.EVENT_WRITE
                ):
                    selector.register(
                        client, events, [crowd.script * (1 + 30_000 // len(crowd.script)), 0]
                    )
        started()
        end = time.monotonic() + seconds
        while time.monotonic() < end and not stopped():
            with ExitStack() as brief:
                for crowd in abandoning:
                    for _ in range(crowd.count):
                        brief.enter_context(_connect(ports, crowd))
                        sent += len(crowd.script)
                    time.sleep(0.02)
            for (client, _, _, state), events in selector.select(0.05):
                with suppress(BlockingIOError):
                    if events & selectors.EVENT_READ and not client.recv(1 << 18):
                        selector.unregister(client)  # a watcher that was told to start again
                    elif events & selectors.EVENT_WRITE:
                        script, offset = state
                        taken = client.send(script[offset:])
                        state[1], sent = (offset + taken) % len(script), sent + taken
    return sent


def _connect(ports, crowd):
    client = socket.create_connection(("127.0.0.1", ports[crowd.port]), 30)
    if not crowd.repeat:
        client.sendall(crowd.script)
    client.setblocking(False)
    return client
