"""Encrypts and decrypts a backup archive as an age file, in constant memory."""

import asyncio
import os
import shutil
from collections.abc import AsyncGenerator, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, Self, cast

import pyrage as untyped_pyrage  # pyright: ignore[reportMissingTypeStubs]

from ...domain.errors import BadInput
from . import age_passphrase
from .archive import create_invalid_backup_error

pyrage = cast(Any, untyped_pyrage)

_AGE_PREFIXES = (b"age-encryption.org/", b"-----BEGIN AGE ENCRYPTED FILE-----")


class Encryption(Enum):
    NONE = auto()
    PASSPHRASE = auto()
    RECIPIENTS = auto()


@dataclass(frozen=True)
class Passphrase:
    value: bytes = field(repr=False)


@dataclass(frozen=True)
class Recipients:
    public_keys: tuple[object, ...]

    @classmethod
    def parse(cls, texts: Iterable[str]) -> Self:
        """Parse `age1...` and SSH public keys. An error never quotes one: it may be a secret."""
        public_keys: list[object] = []
        for position, text in enumerate(texts, 1):
            key_type = pyrage.ssh if text.startswith("ssh-") else pyrage.x25519
            try:
                public_keys.append(key_type.Recipient.from_str(text.strip()))
            except pyrage.RecipientError, ValueError:
                raise BadInput(
                    "recipient-invalid",
                    f"Recipient {position} is not an X25519 (age1...), ssh-ed25519 or ssh-rsa "
                    "public key. `age-keygen -y IDENTITY_FILE` prints one.",
                ) from None
        if not public_keys:
            raise BadInput("recipient-invalid", "--recipients-file holds no public key.")
        return cls(tuple(public_keys))


@dataclass(frozen=True)
class Identities:
    private_keys: tuple[object, ...] = field(repr=False)

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a file written by `age-keygen`, or an SSH private key with no passphrase."""
        data = path.read_bytes()
        private_keys: list[object] = []
        with suppress(pyrage.IdentityError):
            if data.startswith(b"-----BEGIN"):
                private_keys = [pyrage.ssh.Identity.from_buffer(data)]
            else:
                private_keys = [pyrage.x25519.Identity.from_str(key) for key in split_keys(data)]
        if not private_keys:
            raise BadInput(
                "identity-invalid",
                f"{path} is neither an age identity file (AGE-SECRET-KEY-1...) nor an SSH private "
                "key without a passphrase. Nothing was changed.",
            )
        return cls(tuple(private_keys))


type EncryptionKey = Passphrase | Recipients
type DecryptionKey = Passphrase | Identities


def split_keys(data: bytes) -> list[str]:
    """Return the lines of an age key file, without blank lines and comments."""
    lines = (line.strip() for line in data.decode(errors="replace").splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def detect_encryption(file: Path) -> Encryption:
    try:
        with file.open("rb") as source:
            prefix = source.read(64)
    except OSError as error:
        raise BadInput("file-unreadable", f"{file}: {error.strerror}") from None
    if prefix.startswith(age_passphrase.HEADER_PREFIX):
        return Encryption.PASSPHRASE
    return Encryption.RECIPIENTS if prefix.startswith(_AGE_PREFIXES) else Encryption.NONE


@asynccontextmanager
async def open_encrypted(file: Path, key: EncryptionKey | None) -> AsyncGenerator[IO[bytes]]:
    """Yield a pipe whose data a thread writes to `file`, encrypted unless `key` is None."""
    read_descriptor, write_descriptor = os.pipe()
    with ThreadPoolExecutor(1, "backup") as executor:
        encryption = executor.submit(_encrypt_pipe, read_descriptor, file, key)
        try:
            with os.fdopen(write_descriptor, "wb") as pipe:
                yield pipe
        finally:
            # A failure of the thread, such as a full disk, is the cause of any BrokenPipeError.
            await asyncio.wrap_future(encryption)


@contextmanager
def open_decrypted(
    file: Path, key: DecryptionKey | None, scratch_directory: Path
) -> Generator[IO[bytes]]:
    """Yield the seekable archive in `file`. Plaintext goes to a file that has no name."""
    encryption = detect_encryption(file)
    with file.open("rb") as source:
        if encryption is Encryption.NONE:
            yield source
            return
        with TemporaryFile(dir=scratch_directory) as plaintext:
            match encryption, key:
                case Encryption.PASSPHRASE, Passphrase() as passphrase:
                    _decrypt_with_passphrase(file, source, plaintext, passphrase)
                case Encryption.RECIPIENTS, Identities() as identities:
                    _decrypt_with_identities(file, source, plaintext, identities)
                case _:
                    raise create_missing_key_error(file, encryption)
            yield plaintext


def create_missing_key_error(file: Path, encryption: Encryption) -> BadInput:
    advice = (
        "a passphrase. Set PLACET_BACKUP_PASSPHRASE, add --passphrase-file FILE, or use a terminal"
        if encryption is Encryption.PASSPHRASE
        else "age recipients. Add --identity FILE, with the private key of one of them"
    )
    return BadInput("backup-encrypted", f"{file} is encrypted to {advice}. Nothing was changed.")


class _CheckedWriter:
    """Raises a write error on exit, because pyrage ignores one in its final flush."""

    def __init__(self, target: IO[bytes]) -> None:
        self._target = target
        self._error: OSError | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._error:
            raise self._error

    def write(self, data: bytes) -> int:
        try:
            return self._target.write(data)
        except OSError as error:
            self._error = error
            raise


def _encrypt_pipe(read_descriptor: int, file: Path, key: EncryptionKey | None) -> None:
    with os.fdopen(read_descriptor, "rb") as source, file.open("wb") as target:
        match key:
            case Passphrase():
                age_passphrase.encrypt_stream(source, target, key.value)
            case Recipients():
                with _CheckedWriter(target) as writer:
                    pyrage.encrypt_io(source, writer, list(key.public_keys))
            case None:
                shutil.copyfileobj(source, target)


def _decrypt_with_passphrase(
    file: Path, source: IO[bytes], target: IO[bytes], passphrase: Passphrase
) -> None:
    try:
        age_passphrase.decrypt_stream(source, target, passphrase.value)
    except age_passphrase.WrongPassphraseError:
        raise BadInput(
            "passphrase-wrong", f"The passphrase does not decrypt {file}. Nothing was changed."
        ) from None
    except age_passphrase.CorruptFileError:
        raise create_invalid_backup_error(file, "it is truncated or altered") from None


def _decrypt_with_identities(
    file: Path, source: IO[bytes], target: IO[bytes], identities: Identities
) -> None:
    try:
        with _CheckedWriter(target) as writer:
            pyrage.decrypt_io(source, writer, list(identities.private_keys))
    except pyrage.DecryptError as error:
        raise BadInput(
            "identity-wrong",
            f"The identity does not decrypt {file} ({error}). Nothing was changed.",
        ) from None
    except OSError as error:
        if error.errno:  # pyrage reports a failed authentication as an OSError with no errno
            raise
        raise create_invalid_backup_error(file, "it is truncated or altered") from None
