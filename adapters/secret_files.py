"""Key files that only their owner can read."""

import contextlib
import os
import secrets
import tempfile
from pathlib import Path

from ..domain.authority.api_keys import KEY_PREFIX
from .files import fsync_path


def load_or_create_key(home: Path, name: str) -> bytes:
    """Return the 32-byte random key `name`, creating it on first use."""
    path = home / "keys" / name
    if not path.exists():
        create_file_if_absent(path, secrets.token_bytes(32))
    return path.read_bytes()


def create_file_if_absent(path: Path, data: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent) as temp_file:
        temp_file.write(data)
        temp_file.flush()
        os.fsync(temp_file.fileno())
        # A link never replaces a file, so racing processes all get the first one's data.
        with contextlib.suppress(FileExistsError):
            os.link(temp_file.name, path)
    fsync_path(path.parent)


def generate_api_key_secret() -> str:
    return f"{KEY_PREFIX}{secrets.token_urlsafe(32)}"
