"""Ledger exports: `events.jsonl`, `checkpoint`, and `leaf-hashes` to locate an altered event."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from ...domain.audit.checkpoint_checks import CheckpointEvidence
from ...domain.errors import BadInput
from ...domain.transparency.checkpoints import (
    MAX_NOTE_CHARACTERS,
    BadCheckpoint,
    parse_unverified_checkpoint,
)
from ...domain.transparency.merkle import HASH_BYTES, hash_leaf
from ..config.documents import read_text
from .sources import LedgerSource, fetch_leaf_hashes, strip_line_endings

EVENTS_FILE = "events.jsonl"
CHECKPOINT_FILE = "checkpoint"
HASHES_FILE = "leaf-hashes"
PUBLISHED_SUFFIX = ".checkpoint"

_PAGE_BYTES = 2**20


def write_export(directory: Path, source: LedgerSource) -> int:
    """Export `source` and return its event count.

    The checkpoint is written last, so an incomplete export has none.
    """
    event_count = 0
    with translate_file_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        if any((directory / name).exists() for name in (EVENTS_FILE, CHECKPOINT_FILE, HASHES_FILE)):
            raise BadInput(
                "export-exists",
                f"{directory} holds an export, which may be evidence. Choose another directory.",
            )
        with (directory / EVENTS_FILE).open("xb") as events:
            for page in source.iter_pages():
                events.write(b"\n".join([*page, b""]))
                event_count += len(page)
        write_hashes(directory)
        (directory / CHECKPOINT_FILE).write_bytes(source.checkpoint.note.encode())
    return event_count


def write_hashes(directory: Path) -> None:
    with (directory / HASHES_FILE).open("wb") as hashes:
        for page in _iter_pages(directory / EVENTS_FILE):
            hashes.write(b"".join(map(hash_leaf, page)))


def open_export(directory: Path) -> LedgerSource:
    for name in (EVENTS_FILE, CHECKPOINT_FILE):
        if not (directory / name).is_file():
            raise BadInput(
                "export-incomplete",
                f"{directory} has no file {name}. Create an export with `placet audit export`.",
            )
    with translate_file_errors(directory), (directory / CHECKPOINT_FILE).open("rb") as file:
        note = file.read(MAX_NOTE_CHARACTERS + 1).decode("utf-8-sig", errors="replace")
    checkpoint = CheckpointEvidence(
        "the export's checkpoint", note, partial(iter_exported_hashes, directory)
    )
    return LedgerSource(partial(_iter_pages, directory / EVENTS_FILE), checkpoint)


def read_saved_checkpoints(paths: Iterable[Path]) -> list[CheckpointEvidence]:
    """Read each path: a checkpoint, an earlier export, or a directory of published checkpoints."""
    checkpoints: list[CheckpointEvidence] = []
    for path in paths:
        files = [path]
        if path.is_dir():
            files = [*path.glob(CHECKPOINT_FILE), *sorted(path.glob(f"*{PUBLISHED_SUFFIX}"))]
        if not files:
            raise BadInput("checkpoint-missing", f"{path}: this directory holds no checkpoint")
        for file in files:
            note = read_text(file, MAX_NOTE_CHARACTERS)
            try:
                parse_unverified_checkpoint(note)
            except BadCheckpoint as error:
                raise BadInput(error.code, f"{file}: {error.message}") from None
            checkpoints.append(
                CheckpointEvidence(str(file), note, partial(iter_exported_hashes, file.parent))
            )
    return checkpoints


def iter_exported_hashes(directory: Path) -> Iterator[bytes]:
    return fetch_leaf_hashes(partial(read_hashes, directory))


def read_hashes(directory: Path, start: int, stop: int) -> bytes:
    """Return the leaf hashes in a range, or no bytes if this optional file is unreadable."""
    try:
        with (directory / HASHES_FILE).open("rb") as file:
            file.seek(start * HASH_BYTES)
            return file.read((stop - start) * HASH_BYTES)
    except OSError:
        return b""


def _iter_pages(path: Path) -> Iterator[list[bytes]]:
    with translate_file_errors(path), path.open("rb", buffering=_PAGE_BYTES) as file:
        while lines := file.readlines(_PAGE_BYTES):
            yield strip_line_endings(lines)


@contextmanager
def translate_file_errors(path: Path) -> Generator[None]:
    try:
        yield
    except OSError as error:
        raise BadInput("file-unusable", f"{error.filename or path}: {error.strerror}") from None
