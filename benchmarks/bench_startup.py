"""Importing the package and starting the daemon, beside Twisted's own."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from statistics import median

from benchmarks import servers
from benchmarks.harness import Table


def importing(module: str) -> float:
    code = f"from time import monotonic as t; a = t(); import {module}; print(t() - a)"
    return float(subprocess.check_output([sys.executable, "-c", code]))


def starting(plugin: str) -> float:
    """From the command to the first HTTP answer."""
    with servers.Server() as server:
        endpoint = f"tcp:{server.port}:interface=127.0.0.1"
        flags = {
            "web": ["--listen", endpoint],
            "heartbeat": ["--http", endpoint, "--listen=unix:l"],
        }
        started = time.monotonic()
        server.run(*servers.TWISTD, plugin, *flags[plugin])
        servers.fetch(server.port, "GET", "/readyz")
        return time.monotonic() - started


def run(quick: bool) -> Iterator[Table]:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    rows = []
    for measure, form, mine, theirs in (
        (importing, "`import {}`", "heartbeat_tw", "twisted.internet.protocol"),
        (starting, "`twistd {}`", "heartbeat", "web"),
    ):
        pairs = [(measure(mine), measure(theirs)) for _ in range(3 if quick else 21)]
        us, them = (median(times) * 1000 for times in zip(*pairs, strict=True))
        gap = f"{us - them:+.0f} ms, {us / them:.2f}x"
        rows.append([form.format(mine), f"{us:.0f} ms", form.format(theirs), f"{them:.0f} ms", gap])
    yield Table("startup", ["ours", "time", "beside", "time", "difference"], rows)
