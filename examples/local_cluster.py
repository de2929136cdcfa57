"""
Starts ZooKeeper and three daemons on loopback, until you press Ctrl-C.

    python examples/local_cluster.py [FIRST_PORT]

It needs Debian's `zookeeper` package and heartbeat_tw's `zookeeper` extra.
"""

import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

JAR = "/usr/share/java/zookeeper.jar"


def zookeeper(directory: Path, port: int, *settings: str) -> list[str]:
    """The command for a server on loopback. Debian's own script listens on every interface."""
    config = directory / "zoo.cfg"
    lines = [f"dataDir={directory}", f"clientPort={port}", "clientPortAddress=127.0.0.1"]
    config.write_text("\n".join([*lines, "admin.enableServer=false", "tickTime=2000", *settings]))
    return [
        *("java", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"),
        *("-cp", f"{JAR}:/usr/share/java/slf4j-simple.jar"),
        *("org.apache.zookeeper.server.quorum.QuorumPeerMain", str(config)),
    ]


def main(first: int) -> None:
    if not Path(JAR).exists():
        sys.exit(f"{JAR} is missing: apt install zookeeper")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack, suppress(KeyboardInterrupt):

        def start(command: list[str]) -> int:
            process = stack.enter_context(subprocess.Popen(command))
            stack.callback(process.terminate)
            return process.pid

        start(zookeeper(Path(stack.enter_context(tempfile.TemporaryDirectory())), first + 6))
        for port in (first, first + 2, first + 4):
            pid = start(
                [
                    *(sys.executable, "-m", "twisted", "--log-format=text", "heartbeat"),
                    f"--listen=tcp:{port}:interface=127.0.0.1",
                    f"--http=tcp:{port + 1}:interface=127.0.0.1",
                    f"--zookeeper=127.0.0.1:{first + 6}/heartbeat",
                ]
            )
            print(f"process {pid}: lines on {port}, http://127.0.0.1:{port + 1}/", flush=True)
        signal.pause()


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 8740)
