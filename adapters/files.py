"""Crash-safe file writes."""

import os
from pathlib import Path


def write_durably(path: Path, data: bytes) -> None:
    """Replace `path` atomically and flush it to disk. Not safe for concurrent writers."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    temp_path = path.with_name(f"{path.name}.new")
    temp_path.touch(mode=0o600)
    temp_path.write_bytes(data)
    move_durably(temp_path, path)


def move_durably(source: Path, target: Path) -> None:
    fsync_path(source)
    source.replace(target)
    fsync_path(target.parent)


def fsync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
