"""The backup file: a ZIP of the events, the content store and the home's files.

It contains no projections and no SQL, so it restores into any Postgres and any later schema.
"""

import os
import shutil
import sqlite3
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing
from pathlib import Path, PurePosixPath
from typing import IO, Literal

from pydantic import ValidationError

from ...domain.core.home_files import CONFIGURATION_FILE
from ...domain.core.records import Count, Digest, Instant, PublicId, Record
from ...domain.errors import BadInput
from ...domain.transparency.merkle import Frontier

MANIFEST_FILE = "placet-backup.json"
BACKUP_EVENTS_FILE = "events.jsonl"
CONTENT_DATABASE_FILE = "content/content.db"
ERASED_OWNERS_FILE = "content/erased"  # owners that a restore must not recover, one per line

_HOME_FILES = (CONFIGURATION_FILE, ERASED_OWNERS_FILE, "fleet-port")
_HOME_DIRECTORIES = ("keys", "models", "qualification")
_TEMP_SUFFIXES = (".lock", ".new", ".partial")
_MAX_MANIFEST_BYTES = 16 * 2**20


class BackupManifest(Record):
    format: Literal["placet-backup/1"]
    created_at: Instant
    ledger: PublicId
    events: Count
    root: Digest  # the Merkle root of the events
    files: tuple[str, ...]  # paths in the home, excluding the content store


def iter_home_files(home: Path) -> Iterator[str]:
    """Yield the relative paths of the home's files to back up.

    A directory is listed only after its parent's files have been consumed, so a key that is rotated
    meanwhile is never saved without its endorsement.
    """
    yield from (name for name in _HOME_FILES if (home / name).is_file())
    for top_directory in _HOME_DIRECTORIES:
        for directory, _, names in os.walk(home / top_directory):
            for name in sorted(names):
                if not name.endswith(_TEMP_SUFFIXES):
                    yield Path(directory, name).relative_to(home).as_posix()


def unpack_archive(source: IO[bytes], file: Path, directory: Path) -> BackupManifest:
    """Extract `source`, read from `file`, into `directory`. Raise `BadInput` if it is damaged."""
    try:
        with zipfile.ZipFile(source) as archive:
            with archive.open(MANIFEST_FILE) as member:
                manifest = BackupManifest.model_validate_json(member.read(_MAX_MANIFEST_BYTES))
            if not all(map(_is_allowed_home_path, manifest.files)):
                raise create_invalid_backup_error(file, "it lists a disallowed path")
            names = (BACKUP_EVENTS_FILE, CONTENT_DATABASE_FILE, *manifest.files)
            free_bytes = shutil.disk_usage(directory).free
            if sum(archive.getinfo(name).file_size for name in names) > free_bytes:
                raise BadInput("disk-full", f"{directory.parent} has no space to unpack {file}.")
            if any(archive.getinfo(name).header_offset < 0 for name in names):
                raise create_invalid_backup_error(file, "its ZIP index is corrupt")
            for name in names:
                archive.extract(name, directory)
                (directory / name).chmod(0o600)
        read_content_owners(directory)
    except sqlite3.Error:
        raise create_invalid_backup_error(file, "its content store is unreadable") from None
    except ValidationError:
        raise create_invalid_backup_error(
            file, "its manifest is unreadable, or a newer Placet wrote it"
        ) from None
    except KeyError:
        raise create_invalid_backup_error(file, "a part is missing") from None
    except zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError:
        raise create_invalid_backup_error(
            file, "it is another kind of file, truncated or altered"
        ) from None
    tree = Frontier()
    tree.extend(read_backup_leaves(directory))
    if (tree.size, tree.root.hex()) != (manifest.events, manifest.root):
        raise create_invalid_backup_error(file, "its events do not match its manifest")
    return manifest


def read_backup_leaves(directory: Path) -> Iterator[bytes]:
    with (directory / BACKUP_EVENTS_FILE).open("rb") as lines:
        yield from (line.removesuffix(b"\n") for line in lines)


def open_content(directory: Path) -> AbstractContextManager[sqlite3.Connection]:
    """Open the content store of a home or an unpacked backup, without creating a missing one."""
    return closing(
        sqlite3.connect(f"{(directory / CONTENT_DATABASE_FILE).as_uri()}?mode=rw", uri=True)
    )


def read_content_owners(directory: Path) -> set[str]:
    with open_content(directory) as store:
        return {owner for (owner,) in store.execute("SELECT DISTINCT owner FROM blobs")}


def _is_allowed_home_path(name: str) -> bool:
    path = PurePosixPath(name)
    is_normalized = str(path) == name and ".." not in path.parts
    is_in_directory = len(path.parts) > 1 and path.parts[0] in _HOME_DIRECTORIES
    return name in _HOME_FILES or (is_normalized and is_in_directory)


def create_invalid_backup_error(file: Path, reason: str) -> BadInput:
    return BadInput(
        "backup-invalid",
        f"{file} is not a whole Placet backup: {reason}. Nothing was changed. Use another copy.",
    )
