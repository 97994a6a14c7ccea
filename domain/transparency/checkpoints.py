"""Checkpoints: a tree's size and root in a C2SP signed note, with Ed25519 signatures."""

import re
from base64 import b64decode, b64encode
from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import sha256
from typing import Self

from ..core.signatures import Signer, is_valid_ed25519_signature
from ..errors import BadInput, PlacetError

MAX_NOTE_CHARACTERS = 100_000
_ED25519 = b"\x01"
_KEY_ID_BYTES = 4

_NAME = r"[^\s+\x00-\x1f]+"
_LINE = r"[^\x00-\x1f]+"
_BASE64 = r"(?:[A-Za-z0-9+/]{4})+(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?"
_KEY_PATTERN = re.compile(rf"({_NAME})\+([0-9a-fA-F]{{8}})\+([A-Za-z0-9+/]{{44}})")
_SIGNATURE_PATTERN = re.compile(rf"\u2014 ({_NAME}) ({_BASE64})\n")
_NOTE_PATTERN = re.compile(
    rf"(?P<text>(?P<origin>{_LINE})\n(?P<size>0|[1-9][0-9]{{0,19}})\n"
    rf"(?P<root>[A-Za-z0-9+/]{{43}}=)\n(?:{_LINE}\n)*)"
    rf"\n(?P<signatures>(?:{_SIGNATURE_PATTERN.pattern})+)"
)


class BadCheckpoint(PlacetError):
    """The code is `checkpoint-malformed`, `checkpoint-untrusted` or `checkpoint-forged`."""


@dataclass(frozen=True)
class VerifierKey:
    """A public key and the name of the log that it signs. `str()` returns `name+id+key`."""

    name: str
    public_key: bytes

    def __post_init__(self) -> None:
        if not re.fullmatch(_NAME, self.name):
            raise BadInput("invalid-key", "a log name must be non-empty, with no space or +")

    @classmethod
    def from_signer(cls, name: str, signer: Signer) -> Self:
        return cls(name, b64decode(signer.public_key))

    @classmethod
    def parse(cls, text: str) -> Self:
        if match := _KEY_PATTERN.fullmatch(text.strip()):
            typed_key = b64decode(match[3])
            key = cls(match[1], typed_key[1:])
            if typed_key[:1] == _ED25519 and key.id == bytes.fromhex(match[2]):
                return key
        raise BadInput(
            "invalid-key",
            "this is not a whole Ed25519 verifier key (name+hash+base64); "
            "copy it again from `placet audit key`",
        )

    @property
    def id(self) -> bytes:
        preimage = self.name.encode() + b"\n" + _ED25519 + self.public_key
        return sha256(preimage).digest()[:_KEY_ID_BYTES]

    def is_valid_signature(self, text: str, signature: bytes) -> bool:
        return is_valid_ed25519_signature(self.public_key, text.encode(), signature)

    def __str__(self) -> str:
        return f"{self.name}+{self.id.hex()}+{b64encode(_ED25519 + self.public_key).decode()}"


@dataclass(frozen=True)
class Checkpoint:
    origin: str  # the log's name, which is also the name of its keys
    size: int
    root: bytes

    def sign_note(self, signer: Signer) -> str:
        """Return this checkpoint as a note signed by `signer`."""
        text = f"{self.origin}\n{self.size}\n{b64encode(self.root).decode()}\n"
        key_id = VerifierKey.from_signer(self.origin, signer).id
        signature = key_id + signer.sign_bytes(text.encode())
        return f"{text}\n\u2014 {self.origin} {b64encode(signature).decode()}\n"


def verify_checkpoint(note: str, keys: Iterable[VerifierKey]) -> Checkpoint:
    """Return the checkpoint in `note`. Raise `BadCheckpoint` unless one of `keys` signed it.

    Signatures by other keys, such as a witness's, are ignored. A key is valid only for the log
    whose name it has.
    """
    match = _match_note(note)
    trusted = {(key.name, key.id): key for key in keys if key.name == match["origin"]}
    results: list[bool] = []
    for name, encoded in _SIGNATURE_PATTERN.findall(match["signatures"]):
        signature = b64decode(encoded)
        if key := trusted.get((name, signature[:_KEY_ID_BYTES])):
            results.append(key.is_valid_signature(match["text"], signature[_KEY_ID_BYTES:]))
    if not results:
        raise BadCheckpoint(
            "checkpoint-untrusted",
            "no given key signed this checkpoint; check that the key is this ledger's",
        )
    if not all(results):
        raise BadCheckpoint("checkpoint-forged", "this checkpoint changed after it was signed")
    return parse_unverified_checkpoint(note)


def parse_unverified_checkpoint(note: str) -> Checkpoint:
    """Parse `note` without checking signatures. Raise `BadCheckpoint` if it is malformed."""
    match = _match_note(note)
    return Checkpoint(match["origin"], int(match["size"]), b64decode(match["root"]))


def _match_note(note: str) -> re.Match[str]:
    # Placet signs no line that is blank or ends in whitespace, so normalization only reverts what
    # an editor or a mail client did to an auditor's copy.
    normalized = "".join(f"{line.rstrip()}\n" for line in note.strip().split("\n"))
    match = _NOTE_PATTERN.fullmatch(normalized) if len(normalized) <= MAX_NOTE_CHARACTERS else None
    if match is None:
        raise BadCheckpoint(
            "checkpoint-malformed",
            "this is not a signed checkpoint: a name, a size and a root hash, each on its own "
            "line, then an empty line and the signatures",
        )
    return match
