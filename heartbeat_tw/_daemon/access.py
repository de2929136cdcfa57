"""Who may talk to the daemon."""

import hashlib
import hmac
import ipaddress
import re
from functools import lru_cache

from twisted.internet.address import UNIXAddress


class Access:
    def __init__(self, token: str | None = None, anonymous: bool = False) -> None:
        # Digests are compared, so that not even the token's length shows in the time taken.
        self.token = hashlib.sha256(token.encode()).digest() if token else b""
        self.anonymous = anonymous

    def accepts(self, token: bytes) -> bool:
        return hmac.compare_digest(self.token, hashlib.sha256(token.strip()).digest())

    def allowsHost(self, header: bytes | None) -> bool:
        """
        A web page can point a name of its own at 127.0.0.1, and then read and write as if it were
        local. With no token to stop it, only the names of loopback itself are served.
        """
        return bool(self.token) or self.anonymous or header is None or _namesLoopback(header)


def isLocal(address: object) -> bool:
    """Whether only this machine can reach a port that is bound to `address`."""
    return isinstance(address, UNIXAddress) or _isLoopback(getattr(address, "host", ""))


@lru_cache(16)
def _namesLoopback(header: bytes) -> bool:
    host = re.sub(r":\d*$", "", header.decode("latin-1")).strip("[]").lower().removesuffix(".")
    return host == "localhost" or _isLoopback(host)


def _isLoopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
