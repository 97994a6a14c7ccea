"""Streaming age v1 encryption to a passphrase, as specified at https://age-encryption.org/v1.

pyrage streams only to public keys: its passphrase functions take the whole file as one `bytes`.
"""

import hmac
import re
import secrets
from base64 import b64decode, b64encode
from collections.abc import Iterator
from itertools import count
from typing import IO

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

HEADER_PREFIX = b"age-encryption.org/v1\n-> scrypt "
WORK_FACTOR = 18  # log2 of scrypt's N, which takes 256 MiB
MAX_WORK_FACTOR = 22  # bounds the memory that a header can demand to 4 GiB
CHUNK_BYTES = 64 * 1024

_TAG_BYTES = 16
_RANDOM_BYTES = 16  # the length of the file key, the salt and the payload nonce
_HEADER_LINE_COUNT = 4
_MAX_HEADER_LINE_BYTES = 128
_HEADER = re.compile(
    rb"(?P<authenticated>" + re.escape(HEADER_PREFIX) + rb"(?P<salt>[A-Za-z0-9+/]{22}) "
    rb"(?P<work_factor>[1-9][0-9]?)\n(?P<wrapped_key>[A-Za-z0-9+/]{43})\n---) "
    rb"(?P<mac>[A-Za-z0-9+/]{43})\n"
)


class WrongPassphraseError(Exception):
    """The passphrase does not unwrap the file key in the header."""


class CorruptFileError(Exception):
    """The header or the payload is malformed, truncated or fails authentication."""


def encrypt_stream(source: IO[bytes], target: IO[bytes], passphrase: bytes) -> None:
    """Write `source`, a buffered stream, to `target` as an age file."""
    file_key, salt, nonce = (secrets.token_bytes(_RANDOM_BYTES) for _ in range(3))
    wrapping_cipher = _derive_wrapping_cipher(passphrase, salt, WORK_FACTOR)
    wrapped_key = wrapping_cipher.encrypt(bytes(12), file_key, None)
    header = HEADER_PREFIX + b"%b %d\n%b\n---" % (_encode(salt), WORK_FACTOR, _encode(wrapped_key))
    target.write(header + b" " + _compute_header_mac(file_key, header) + b"\n" + nonce)

    cipher = ChaCha20Poly1305(_derive_key(file_key, nonce, b"payload"))
    for chunk_nonce, chunk in _read_chunks(source, CHUNK_BYTES):
        target.write(cipher.encrypt(chunk_nonce, chunk, None))


def decrypt_stream(source: IO[bytes], target: IO[bytes], passphrase: bytes) -> None:
    """Write the plaintext of the age file `source` to `target`, which is partial after an error."""
    file_key = _read_file_key(source, passphrase)
    cipher = ChaCha20Poly1305(_derive_key(file_key, source.read(_RANDOM_BYTES), b"payload"))
    try:
        for chunk_nonce, chunk in _read_chunks(source, CHUNK_BYTES + _TAG_BYTES):
            target.write(cipher.decrypt(chunk_nonce, chunk, None))
    except InvalidTag:
        raise CorruptFileError from None


def _read_file_key(source: IO[bytes], passphrase: bytes) -> bytes:
    lines = (source.readline(_MAX_HEADER_LINE_BYTES) for _ in range(_HEADER_LINE_COUNT))
    header = _HEADER.fullmatch(b"".join(lines))
    if header is None or (work_factor := int(header["work_factor"])) > MAX_WORK_FACTOR:
        raise CorruptFileError
    wrapping_cipher = _derive_wrapping_cipher(passphrase, _decode(header["salt"]), work_factor)
    try:
        file_key = wrapping_cipher.decrypt(bytes(12), _decode(header["wrapped_key"]), None)
    except InvalidTag:
        raise WrongPassphraseError from None
    expected_mac = _compute_header_mac(file_key, header["authenticated"])
    if not hmac.compare_digest(header["mac"], expected_mac):
        raise CorruptFileError
    return file_key


def _read_chunks(source: IO[bytes], chunk_bytes: int) -> Iterator[tuple[bytes, bytes]]:
    """Yield each chunk after its nonce, which marks the final chunk so that truncation fails."""
    chunk = source.read(chunk_bytes)
    for index in count():
        next_chunk = source.read(chunk_bytes)
        yield index.to_bytes(11) + (b"\x00" if next_chunk else b"\x01"), chunk
        if not next_chunk:
            return
        chunk = next_chunk


def _derive_wrapping_cipher(passphrase: bytes, salt: bytes, work_factor: int) -> ChaCha20Poly1305:
    scrypt = Scrypt(b"age-encryption.org/v1/scrypt" + salt, 32, n=2**work_factor, r=8, p=1)
    return ChaCha20Poly1305(scrypt.derive(passphrase))


def _compute_header_mac(file_key: bytes, header: bytes) -> bytes:
    return _encode(hmac.digest(_derive_key(file_key, b"", b"header"), header, "sha256"))


def _derive_key(file_key: bytes, salt: bytes, label: bytes) -> bytes:
    return HKDF(SHA256(), 32, salt, label).derive(file_key)


def _encode(data: bytes) -> bytes:
    return b64encode(data).rstrip(b"=")


def _decode(text: bytes) -> bytes:
    return b64decode(text + b"=" * (-len(text) % 4))
