"""Keeps the content that a restore replaces, and reads it back.

A set-aside store holds only rows that the live store lacks. A job that the live store has
therefore keeps its only key there, and erasing that job makes its set-aside rows unreadable too.
"""

import sqlite3
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson

from ...domain.core.records import Record
from ...domain.errors import NotFound
from ..content.store import ContentStore
from ..files import fsync_path, move_durably
from .archive import CONTENT_DATABASE_FILE, open_content, read_content_owners

DIRECTORY = "set-aside"

_CONTENT_KEY_FILE = "keys/content"
_KEY_ROW = ""  # the name of the row that holds an owner's wrapped key
_DELETE_LIVE_ROWS = """
DELETE FROM main.blobs WHERE EXISTS (
    SELECT 1 FROM live.blobs AS copy
    WHERE (copy.owner, copy.name, copy.sealed) = (blobs.owner, blobs.name, blobs.sealed)
)
"""


class SetAsideJob(Record):
    id: str
    directory: Path


def list_directories(home: Path) -> list[Path]:
    """Return the directory of each restore, newest first."""
    return sorted((home / DIRECTORY).glob("*/"), reverse=True)


def list_owners(directory: Path) -> set[str]:
    """Return the owners in the store under `directory`, or none if it is missing or damaged."""
    with suppress(sqlite3.Error):
        return read_content_owners(directory)
    return set()


def move_store(home: Path, directory: Path) -> None:
    """Move the home's content store under `directory`, even if it is damaged."""
    with suppress(sqlite3.Error), open_content(home) as store:
        store.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    (home / f"{CONTENT_DATABASE_FILE}-shm").unlink(missing_ok=True)
    for name in (f"{CONTENT_DATABASE_FILE}-wal", CONTENT_DATABASE_FILE):
        if (home / name).exists():
            target = directory / name
            target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            (home / name).chmod(0o600)
            move_durably(home / name, target)
            for parent in (directory, directory.parent):
                fsync_path(parent)


def prune_stores(home: Path, erased_owners: Collection[str]) -> None:
    """Overwrite, in every set-aside store, erased content and rows that the live store has."""
    for directory in list_directories(home):
        if not list_owners(directory):
            continue
        with open_content(directory) as store:
            store.execute("PRAGMA secure_delete = ON")
            store.execute("ATTACH ? AS live", [str(home / CONTENT_DATABASE_FILE)])
            try:
                with store:
                    store.execute(_DELETE_LIVE_ROWS)
                    store.execute("DELETE FROM main.labels")
                    store.executemany(
                        "DELETE FROM main.blobs WHERE owner = ?",
                        ((owner,) for owner in erased_owners),
                    )
                store.execute("VACUUM main")
            except sqlite3.Error as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_CORRUPT:
                    raise  # a damaged store stays as it is, and must not block the restore


def list_jobs(home: Path) -> list[SetAsideJob]:
    """Return each job whose content is set aside and has not been erased."""
    directories = list_directories(home)
    readable = set[str]().union(*map(_list_key_owners, (home, *directories)))
    return [
        SetAsideJob(id=owner, directory=directory)
        for directory in directories
        for owner in sorted(list_owners(directory) & readable)
    ]


async def read_job(home: Path, job_id: str) -> dict[str, Any]:
    """Return the decrypted parts of a set-aside job by name: `request`, and each call's result."""
    directories = list_directories(home)
    rows = {directory: _read_rows(directory, job_id) for directory in (*directories, home)}
    key_directory = next((path for path in rows if _KEY_ROW in rows[path]), None)
    if key_directory and any(rows[directory] for directory in directories):
        # A job id that was used again has another key, which does not open the rows of this one.
        sealed = {
            name: value
            for directory, parts in rows.items()
            if directory == key_directory or _KEY_ROW not in parts
            for name, value in parts.items()
            if name != _KEY_ROW
        }
        if parts := await _decrypt_parts(home, key_directory, job_id, sealed):
            return parts
    raise NotFound(
        "content-unknown",
        f"No content of {job_id[:80]} is set aside, or it was erased. "
        "See `placet restore --list-set-aside`.",
    )


async def _decrypt_parts(
    home: Path, key_directory: Path, owner: str, sealed: dict[str, bytes]
) -> dict[str, Any]:
    key_file = key_directory / "from-home" / _CONTENT_KEY_FILE
    if not key_file.exists():
        key_file = home / _CONTENT_KEY_FILE
    store = ContentStore((key_directory / CONTENT_DATABASE_FILE).parent, key_file.read_bytes())
    parts: dict[str, Any] = {}
    try:
        if handle := await store.open(owner):
            handle.prefetched = dict(sealed)
            for name in sealed:
                parts[name] = _parse_part(await handle.get(name) or b"")
    finally:
        await store.close()
    return parts


def _parse_part(data: bytes) -> object:
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        return data.decode(errors="replace")


def _read_rows(directory: Path, owner: str) -> dict[str, bytes]:
    return dict(_query(directory, "SELECT name, sealed FROM blobs WHERE owner = ?", owner))


def _list_key_owners(directory: Path) -> set[str]:
    rows = _query(directory, "SELECT owner FROM blobs WHERE name = ?", _KEY_ROW)
    return {owner for (owner,) in rows}


def _query(directory: Path, sql: str, argument: str) -> list[Any]:
    """Return no rows for a store that is missing or damaged."""
    with suppress(sqlite3.Error), open_content(directory) as store:
        return store.execute(sql, [argument]).fetchall()
    return []
