"""heartbeatctl: the registry from a shell."""

from heartbeat_tw._cli.commands import main

__all__ = ["main"]
