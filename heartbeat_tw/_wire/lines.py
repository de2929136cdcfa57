"""The line protocol: cutting bytes into lines, and reading and writing requests."""

import json
import re
from collections.abc import Iterable
from functools import lru_cache

from heartbeat_tw._wire.record import Change, newTuple, parseAddress, parseChange, toJSON
from heartbeat_tw._wire.values import BadInput, checkName, shown

MAX_LINE = 8192

PING, PONG, OK = b"ping\n", b"pong\n", b"ok\n"
ERROR = b"error "
TRY_AGAIN = "try again: "  # starts the reason of an error that is not the request's fault

# A quote counts only where a word or a value starts, so that it's and 5" need no escape.
_WORD = re.compile(r"""([^\s="']+=)?(?:("(?:[^"\\]|\\.)*")|'([^']*)')(?!\S)|(\S+)""")
_UNCLOSED = re.compile(r"""([^\s="']+=)?["']""")
_PLAIN = re.compile(r"""[^\s="'\x00-\x1f]+""")
_FIELDS = ("ttl=", "stale=", "address=")


class LineCutter:
    """
    Cuts a stream into lines, without their LF, in bounded memory.

    A line past the limit is given once, as soon as that is known and perhaps cut short, but
    always longer than the limit; the lines after it are whole.
    """

    __slots__ = ("_limit", "_skipping", "rest")

    def __init__(self, limit: int = MAX_LINE) -> None:
        self._limit = limit
        self.rest = b""
        self._skipping = False

    def betweenLines(self) -> bool:
        return not (self.rest or self._skipping)

    def feed(self, data: bytes) -> list[bytes]:
        if self._skipping:
            _, ended, data = data.partition(b"\n")
            self._skipping = not ended
        lines = (self.rest + data).split(b"\n")
        if len(lines[-1]) > self._limit + len(b"\r"):
            self.rest, self._skipping = b"", True
        else:
            self.rest = lines.pop()
        return lines


def splitCommand(line: bytes) -> tuple[str, str]:
    """A line's first word in lower case ("" for a blank line), and the rest."""
    if len(line) > MAX_LINE and len(line.removesuffix(b"\r")) > MAX_LINE:
        raise BadInput(f"the line is longer than {MAX_LINE} bytes")
    try:
        parts = line.decode().removeprefix("\ufeff").split(None, 1)
    except UnicodeDecodeError:
        raise BadInput("the line is not UTF-8") from None
    if len(parts) == 2:
        return parts[0].lower(), parts[1]
    return parts[0].lower() if parts else "", ""


def parseBeat(arguments: str) -> tuple[str, str, Change]:
    words = _words(arguments)
    if len(words) < 2 or ("=" in words[1] and words[1].lower().startswith(_FIELDS)):
        raise BadInput("beat needs a service and an id: beat SERVICE ID [KEY=VALUE]...")
    service, id = checkName("service", words[0]), checkName("id", words[1])
    # Members tend to differ only in their address, so the other fields are parsed once for all.
    address, others = None, []
    for word in words[2:]:
        if word[:8] == "address=":
            address = word[8:]
        else:
            others.append(word)
    change = _parseFields(*others)
    if address is not None:
        change = newTuple(Change, (parseAddress(address), change[1], change[2], change[3]))
    return service, id, change


@lru_cache(256)
def _parseFields(*words: str) -> Change:
    fields = []
    for word in words:
        key, equals, value = word.partition("=")
        if not equals:
            raise BadInput(f"expected KEY=VALUE, not {shown(word)}; quote a value that has spaces")
        fields.append((key, value))
    return parseChange(fields)


def parseBye(arguments: str) -> tuple[str, str]:
    words = _words(arguments)
    if len(words) != 2:
        raise BadInput("bye needs a service and an id, and no more: bye SERVICE ID")
    return checkName("service", words[0]), checkName("id", words[1])


def parseHello(arguments: str) -> str:
    """The name that a client gives its process, the same on each of its connections."""
    words = _words(arguments)
    if len(words) != 1:
        raise BadInput("hello needs one name, and no more: hello PROCESS")
    return checkName("process", words[0])


def _words(text: str) -> list[str]:
    if '"' not in text and "'" not in text:
        return text.split()
    words = []
    for key, double, single, plain in _WORD.findall(text):
        if _UNCLOSED.match(plain):
            raise BadInput(f"the quote in {shown(plain)} is not closed at the end of a word")
        try:
            words.append(plain or key + (json.loads(double, strict=False) if double else single))
        except ValueError:
            raise BadInput(f"bad escape in {shown(double)}; write a backslash as \\\\") from None
    return words


def requestLine(command: str, *names: str, fields: Iterable[tuple[str, str]] = ()) -> bytes:
    """A `beat`, `bye` or `hello` line, quoted where it has to be."""
    words = list(names)
    for key, value in fields:
        if "=" in key:
            raise BadInput(f"the metadata key {shown(key)} has an equals sign")
        words.append(f"{key}={value}")
    return " ".join([command, *map(_quote, words)]).encode() + b"\n"


def _quote(word: str) -> str:
    return word if _PLAIN.fullmatch(word.replace("=", "")) else toJSON(word)


def errorLine(reason: object) -> bytes:
    return ERROR + f"{reason}\n".encode()
