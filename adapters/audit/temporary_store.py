"""On-disk storage that bounds an audit's memory use. SQLite deletes the file on close."""

import sqlite3
from collections.abc import Generator
from contextlib import closing, contextmanager

from ...domain.errors import Unavailable

_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA temp_store = FILE;
PRAGMA cache_size = -8192;
CREATE TABLE entries (name TEXT, value BLOB);
CREATE INDEX by_name ON entries (name);
"""
_SELECT_VALUES = "SELECT value FROM entries WHERE name = ? ORDER BY rowid"


class TemporaryStore:
    """A multimap from names to byte strings."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def put(self, name: str, value: bytes) -> None:
        self._database.execute("INSERT INTO entries VALUES (?, ?)", (name, value))

    def get(self, name: str) -> bytes | None:
        """Return the first value stored under `name`, if any."""
        row = self._database.execute(_SELECT_VALUES, (name,)).fetchone()
        return row[0] if row else None

    def get_all(self, name: str) -> list[bytes]:
        return [value for (value,) in self._database.execute(_SELECT_VALUES, (name,))]


@contextmanager
def open_temporary_store() -> Generator[TemporaryStore]:
    try:
        with closing(sqlite3.connect("")) as database:
            database.executescript(_SCHEMA)
            yield TemporaryStore(database)
    except sqlite3.OperationalError as error:
        raise Unavailable(
            "scratch-unusable",
            f"The audit's temporary file failed ({error}). Free space, or set TMPDIR elsewhere.",
        ) from None
