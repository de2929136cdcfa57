"""Real ZooKeeper servers on loopback. The benchmarks use `facts`, so this installs no reactor."""

import socket
from contextlib import suppress

from examples.local_cluster import JAR, zookeeper
from tests.support.ports import freePort


def facts(port):
    """What `srvr` says; nothing while it is not serving, when it may also never hang up."""
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1) as asking:
        asking.sendall(b"srvr")
        with asking.makefile() as answer:
            return dict(line.strip().split(": ", 1) for line in answer if ": " in line)
    return {}


class Server:
    """Keeps its port and its data across restarts. `settings` are lines of zoo.cfg."""

    def __init__(self, case, number=0, settings=()):
        from tests.support.real import need, scratch

        need(JAR)
        self.case, self.port, self.directory = case, freePort(), scratch(case)
        (self.directory / "myid").write_text(str(number))
        self.command = zookeeper(
            self.directory,
            self.port,
            *("tickTime=500", "initLimit=20", "syncLimit=10", "forceSync=no", *settings),
        )
        self.command[1:1] = ["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
        need(self.command[0])

    def spawn(self):
        from tests.support.real import Child

        self.child = Child(self.case, *self.command)

    def facts(self):
        return facts(self.port)

    def serving(self):
        from tests.support.real import eventually

        return eventually(lambda: "Mode" in self.facts(), 60, "ZooKeeper serves")
