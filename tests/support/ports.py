"""Loopback ports. The benchmarks use this too, so it installs no reactor."""

import itertools
import os
import socket

# Below the range from which the kernel picks, so that no outgoing connection can take a port
# between its being chosen and bound. Each process starts somewhere else, and goes on from there.
_candidates = (10_000 + n % 20_000 for n in itertools.count(os.getpid() * 997))


def freePort():
    while True:
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port := next(_candidates)))
            except OSError:
                continue
            return port


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
