"""What the clients raise."""


class Refused(Exception):
    """A daemon said no, and will say so again until something is changed, such as the token."""


class NotRunning(Exception):
    """The service was stopped, or has not been started."""


class NoLiveMember(LookupError):
    """`Directory.pick` has no member that is up or stale."""


class NoLivePeer(TimeoutError):
    """
    `PeerPool.acquire` found no live peer in time.

    @ivar tried: For each peer that was tried, what became of it.
    """

    def __init__(self, message: str, tried: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.tried = tried or {}
