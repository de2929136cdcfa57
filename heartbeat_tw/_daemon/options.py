"""The command line. Every `twistd --help` imports this, so the rest is imported late."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from hyperlink import URL
from twisted.application.service import IService
from twisted.python import usage

from heartbeat_tw._wire.record import DEFAULT_TTL
from heartbeat_tw._wire.values import BadInput, checkToken, parseDuration


class Options(usage.Options):
    synopsis = "[options]"
    longdesc = "A registry that nodes beat to and clients ask who is alive."

    optParameters = (
        ("listen", None, "tcp:8740:interface=127.0.0.1", "Endpoint for the line protocol."),
        ("http", None, "tcp:8741:interface=127.0.0.1", "Endpoint for HTTP."),
        ("ttl", None, str(DEFAULT_TTL), "The ttl of a member that gives none."),
        ("retention", None, "24h", "How long a member that is down stays listed."),
        ("state", None, "heartbeat.db", "The SQLite file, or :memory: for none."),
        ("token-file", None, None, "A file with the token that clients must give."),
        ("zookeeper", None, None, "HOSTS/PATH: share one registry with other daemons."),
        ("zookeeper-auth", None, None, "A file with ZooKeeper credentials and ACLs."),
        ("zookeeper-timeout", None, "10", "The ZooKeeper session timeout to ask for."),
    )
    optFlags = (("allow-anonymous", None, "Serve beyond loopback with no token."),)

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self["webhooks"] = []
        self["token"] = self["credentials"] = None

    def opt_webhook(self, url: str) -> None:
        """A URL to POST to when members go down or recover. May be repeated."""
        try:
            parsed = URL.from_text(url.strip())
            parsed.to_uri()
        except ValueError:
            parsed = URL()
        if parsed.scheme not in ("http", "https") or not parsed.host:
            raise usage.UsageError(  # A webhook's URL is a secret, so it is not repeated.
                f"--webhook number {len(self['webhooks']) + 1} is not an http:// or https:// URL"
            )
        self["webhooks"].append(parsed)

    def postOptions(self) -> None:
        try:
            for flag in ("ttl", "retention", "zookeeper-timeout"):
                self[flag] = parseDuration(f"--{flag}", self[flag])
        except BadInput as error:
            raise usage.UsageError(str(error)) from None
        if not self["state"]:
            raise usage.UsageError("--state is empty; give a file, or :memory: for none")
        if self["token-file"] is not None:
            if self["allow-anonymous"]:
                raise usage.UsageError("give --token-file or --allow-anonymous, not both")
            self["token"] = self._read("token-file", checkToken)
        if self["zookeeper"] is not None:
            self._checkCluster()
        elif self["zookeeper-auth"] is not None:
            raise usage.UsageError("--zookeeper-auth needs --zookeeper")

    def _checkCluster(self) -> None:
        try:
            from heartbeat_tw._registry.cluster import settings
        except ModuleNotFoundError as error:
            raise usage.UsageError(
                f"--zookeeper needs {error.name}: pip install kazoo, "
                "or install heartbeat_tw with its [zookeeper] extra"
            ) from None
        try:
            self["zookeeper"] = settings.parseEnsemble(self["zookeeper"])
        except BadInput as error:
            raise usage.UsageError(f"--zookeeper: {error}") from None
        self["credentials"] = settings.Credentials()
        if self["zookeeper-auth"] is not None:
            self["credentials"] = self._read("zookeeper-auth", settings.parseCredentials)

    def _read(self, flag: str, parse: Callable[[str], Any]) -> Any:
        try:
            return parse(Path(self[flag]).read_text("utf-8-sig"))
        except (OSError, ValueError) as error:
            raise usage.UsageError(f"--{flag} {self[flag]}: {error}") from None


def makeService(options: Options) -> IService:
    from twisted.internet import reactor

    from heartbeat_tw._daemon.service import Daemon

    return Daemon(options, reactor)
