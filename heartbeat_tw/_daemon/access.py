"""Who may talk to the daemon, and who may change anything."""

import hashlib
import ipaddress
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from heartbeat_tw._wire.values import BadInput, tokensIn


class Forbidden(BadInput):
    """The client's token does not allow this."""


class Tokens(NamedTuple):
    write: Sequence[str] = ()
    read: Sequence[str] = ()


NO_TOKENS = Tokens()


def readTokens(writeFile: str | None, readFile: str | None) -> Tokens:
    """Raises `BadInput`, which names the flag and never a token."""
    tokens = Tokens(_tokensIn("--token-file", writeFile), _tokensIn("--read-token-file", readFile))
    if writeFile is not None and not tokens.write:
        raise BadInput(f"--token-file {writeFile}: there is no token in it (# starts a comment)")
    if tokens.read and not tokens.write:
        raise BadInput("--read-token-file needs --token-file")
    if set(tokens.read) & set(tokens.write):
        raise BadInput("--read-token-file has a token that is in --token-file too")
    return tokens


def _tokensIn(flag: str, file: str | None) -> list[str]:
    try:
        return [] if file is None else tokensIn(Path(file).read_text("utf-8"))
    except (OSError, ValueError) as error:
        raise BadInput(f"{flag} {file}: {error}") from None


class Grant:
    """
    What one token allows.

    @ivar holders: For each connection that has shown the token, a function that ends it.
    """

    def __init__(self, mayWrite: bool, revocable: bool = True) -> None:
        self.mayWrite = mayWrite
        self.revocable = revocable
        self.holders: set[Callable[[], object]] = set()


NOBODY = Grant(mayWrite=False, revocable=False)
EVERYBODY = Grant(mayWrite=True, revocable=False)


class Access:
    """@ivar ownToken: What this daemon shows to the others of its cluster."""

    def __init__(self, tokens: Tokens = NO_TOKENS, anonymous: bool = False) -> None:
        self.anonymous = anonymous
        self.ownToken: str | None = None
        # By digest, so that the time of a look-up says nothing about a token.
        self._grants: dict[bytes, Grant] = {}
        self.replace(tokens)

    def replace(self, tokens: Tokens) -> None:
        """Ends the connections of any token that is gone, or whose rights have changed."""
        earlier, self._grants = self._grants, {}
        for mayWrite, group in (True, tokens.write), (False, tokens.read):
            for digest in {_digest(token.encode()) for token in group}:
                kept = digest in earlier and earlier[digest].mayWrite == mayWrite
                self._grants[digest] = earlier.pop(digest) if kept else Grant(mayWrite)
        self.ownToken = next(iter(tokens.write), None)
        for withdrawn in earlier.values():
            for end in list(withdrawn.holders):
                end()

    def grantFor(self, token: bytes) -> Grant | None:
        return self._grants.get(_digest(token)) if self._grants else EVERYBODY

    @property
    def beyondLoopback(self) -> bool:
        """Whether other machines may be served."""
        return bool(self._grants) or self.anonymous

    def allowsHost(self, header: bytes | None) -> bool:
        """
        A web page can point a name of its own at 127.0.0.1, and then read and write as if it were
        local. With no token to stop it, only the names of loopback itself are served.
        """
        return header is None or self.beyondLoopback or _namesLoopback(header)


def _digest(token: bytes) -> bytes:
    """A shell's `$(cat token)` passes on the byte order mark of a file that has one."""
    return hashlib.sha256(token.strip().removeprefix(b"\xef\xbb\xbf")).digest()


@lru_cache(16)
def _namesLoopback(header: bytes) -> bool:
    host = re.sub(r":\d*$", "", header.decode("latin-1")).strip("[]").lower().removesuffix(".")
    return host == "localhost" or isLoopback(host)


def isLoopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
