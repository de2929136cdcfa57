"""
The SQLite file.

Rows arrive as JSON arrays, a thousand to a statement. A statement for each row would give up
the interpreter lock for each, and then wait for a busy reactor thread to hand it back.
"""

import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from heartbeat_tw._registry.backend import CannotStart

FORMAT = 1
APPLICATION_ID = int.from_bytes(b"hbtw", "big")

_SCHEMA = f"""
BEGIN;
CREATE TABLE members (
    service TEXT NOT NULL,
    id TEXT NOT NULL,
    address TEXT,
    meta TEXT NOT NULL,
    ttl NUMERIC NOT NULL CHECK (ttl > 0),
    stale NUMERIC,
    state TEXT NOT NULL CHECK (state = 'up' OR state = 'stale' OR state = 'down'),
    heard REAL,      -- epoch seconds; NULL: its ttl starts afresh with the daemon
    session INTEGER, -- pings on this connection count as hearing it too
    PRIMARY KEY (service, id)
) WITHOUT ROWID;
CREATE TABLE sessions (number INTEGER PRIMARY KEY, pinged REAL NOT NULL);
CREATE TABLE alerts (number INTEGER PRIMARY KEY, body TEXT NOT NULL);
CREATE TABLE hooks (hook TEXT PRIMARY KEY, delivered INTEGER NOT NULL);
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT};
COMMIT;
"""

_FORGET_SESSIONS = """
BEGIN;
UPDATE members SET
    heard = max(heard, coalesce((SELECT pinged FROM sessions WHERE number = session), heard)),
    session = NULL
WHERE session IS NOT NULL;
DELETE FROM sessions;
COMMIT;
"""


def _rows(width: int) -> str:
    columns = ", ".join(f"json_extract(value, '$[{n}]')" for n in range(width))
    return f"SELECT {columns} FROM json_each(?)"


@dataclass
class Batch:
    """One transaction. Each string is a JSON array of rows, or of keys to remove."""

    removed: list[str] = field(default_factory=list)
    members: list[str] = field(default_factory=list)
    closed: list[str] = field(default_factory=list)
    sessions: list[str] = field(default_factory=list)
    alerts: list[str] = field(default_factory=list)
    cursors: dict[str, int] = field(default_factory=dict)


class Database:
    """Used by one thread at a time. Holds the file's lock from opening to `close`."""

    def __init__(self, path: str) -> None:
        self._path = path
        try:
            self._db = sqlite3.connect(
                path, timeout=0, isolation_level=None, check_same_thread=False
            )
        except sqlite3.Error as error:
            raise self._refusal(f"cannot be opened ({error})") from None
        try:
            self._prepare()
        except CannotStart:
            self.close()
            raise
        except sqlite3.Error as error:
            self.close()
            if "locked" in str(error):
                raise self._refusal("is in use by another process") from None
            if type(error) is sqlite3.DatabaseError:
                raise self._refusal(f"is corrupt ({error})") from None
            raise self._refusal(f"cannot be used ({error})") from None

    def _refusal(self, cause: str) -> CannotStart:
        return CannotStart(f"the state file {cause}: {self._path}")

    def _prepare(self) -> None:
        def ask(question: str) -> Any:
            return self._db.execute(question).fetchone()[0]

        # Nothing is written until the file is known to be empty, or ours and sound.
        ask("PRAGMA locking_mode = EXCLUSIVE")
        empty = not ask("SELECT count(*) FROM sqlite_master")
        if ask("PRAGMA application_id") not in (APPLICATION_ID, 0 if empty else None):
            raise self._refusal("belongs to another program")
        if (version := ask("PRAGMA user_version")) > FORMAT:
            raise self._refusal(f"is newer (format {version}) than this release (format {FORMAT})")
        if (verdict := ask("PRAGMA quick_check(1)")) != "ok":
            raise self._refusal(f"is corrupt ({' '.join(verdict.split())})")
        ask("PRAGMA journal_mode = WAL")
        self._db.executescript(
            "PRAGMA synchronous = FULL; PRAGMA cache_size = -32000;"
            "PRAGMA journal_size_limit = 16000000; PRAGMA temp_store = MEMORY;"
        )
        self._db.executescript(_SCHEMA if empty else _FORGET_SESSIONS)

    def members(self) -> Iterator[Any]:
        return self._db.execute(
            "SELECT service, id, address, meta, ttl, stale, state, heard FROM members"
        )

    def alerts(self) -> list[tuple[int, str]]:
        return self._db.execute("SELECT number, body FROM alerts ORDER BY number").fetchall()

    def cursors(self) -> dict[str, int]:
        return dict(self._db.execute("SELECT hook, delivered FROM hooks"))

    def write(self, batch: Batch) -> None:
        with self._db as db:
            db.execute("BEGIN")
            # Removals come first: a member may have left and registered again.
            for statement, chunks in (
                (f"DELETE FROM members WHERE (service, id) IN ({_rows(2)})", batch.removed),
                (f"REPLACE INTO members {_rows(9)}", batch.members),
                (f"DELETE FROM sessions WHERE number IN ({_rows(1)})", batch.closed),
                (f"REPLACE INTO sessions {_rows(2)}", batch.sessions),
                (f"REPLACE INTO alerts {_rows(2)}", batch.alerts),
            ):
                for chunk in chunks:
                    db.execute(statement, [chunk])
            if batch.cursors:
                db.executemany("REPLACE INTO hooks VALUES (?, ?)", batch.cursors.items())
                db.execute("DELETE FROM alerts WHERE number <= ?", [min(batch.cursors.values())])

    def close(self) -> None:
        self._db.close()
