"""Selects the key of a backup from options, the environment or a prompt."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from ..adapters.backup.encryption import (
    DecryptionKey,
    Encryption,
    EncryptionKey,
    Identities,
    Passphrase,
    Recipients,
    create_missing_key_error,
    detect_encryption,
    split_keys,
)
from ..domain.errors import BadInput

PASSPHRASE_VARIABLE = "PLACET_BACKUP_PASSPHRASE"


def select_encryption_key(
    passphrase_file: Path | None,
    recipients: Sequence[str],
    recipients_file: Path | None,
    *,
    no_encrypt: bool,
) -> EncryptionKey | None:
    """Return None only for `no_encrypt`. An option takes precedence over the environment."""
    from_environment = _pop_environment_passphrase()
    has_recipients = bool(recipients or recipients_file)
    if no_encrypt + has_recipients + bool(passphrase_file) > 1:
        raise BadInput(
            "option-invalid", "Give only one of --passphrase-file, recipients and --no-encrypt."
        )
    if no_encrypt:
        return None
    if has_recipients:
        from_file = split_keys(recipients_file.read_bytes()) if recipients_file else []
        return Recipients.parse([*recipients, *from_file])
    if passphrase_file:
        return _read_passphrase(passphrase_file)
    if passphrase := from_environment or _prompt_passphrase(confirm=True):
        return passphrase
    raise BadInput(
        "encryption-key-missing",
        "A backup is encrypted, and there is no terminal to ask for a passphrase. Set "
        f"{PASSPHRASE_VARIABLE}, or add --passphrase-file FILE or --recipient age1... "
        "To write the secret keys unencrypted, add --no-encrypt.",
    )


def select_decryption_key(
    file: Path, passphrase_file: Path | None, identity_file: Path | None
) -> DecryptionKey | None:
    """Return the kind of key that `file` needs, or None if it is not encrypted."""
    from_environment = _pop_environment_passphrase()
    match encryption := detect_encryption(file):
        case Encryption.NONE:
            return None
        case Encryption.RECIPIENTS:
            key = Identities.read(identity_file) if identity_file else None
        case Encryption.PASSPHRASE if passphrase_file:
            key = _read_passphrase(passphrase_file)
        case Encryption.PASSPHRASE:
            key = from_environment or _prompt_passphrase(confirm=False)
    if key is None:
        raise create_missing_key_error(file, encryption)
    return key


def _pop_environment_passphrase() -> Passphrase | None:
    """Remove the variable, so that the embedded Postgres and Temporal do not inherit it."""
    value = os.environ.pop(PASSPHRASE_VARIABLE, "")
    return Passphrase(os.fsencode(value)) if value else None


def _read_passphrase(path: Path) -> Passphrase:
    first_line = path.read_bytes().partition(b"\n")[0].removesuffix(b"\r")
    if not first_line:
        raise BadInput("passphrase-empty", f"{path}: put the passphrase on the first line.")
    return Passphrase(first_line)


def _prompt_passphrase(*, confirm: bool) -> Passphrase | None:
    """Return None if standard input is not a terminal."""
    if not (sys.stdin and sys.stdin.isatty()):
        return None
    value: str = click.prompt("Passphrase", hide_input=True, confirmation_prompt=confirm, err=True)
    return Passphrase(os.fsencode(value))
