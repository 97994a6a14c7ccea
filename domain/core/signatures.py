"""Ed25519 signatures over fingerprints, using libsodium, which verifies faster than OpenSSL."""

import base64
from typing import Self

from nacl import bindings
from nacl.exceptions import BadSignatureError
from nacl.utils import random


def _build_message(purpose: str, fingerprint: str) -> bytes:
    # The purpose separates domains: a signature on one kind of statement is invalid for another.
    return f"placet/{purpose}\n{fingerprint}".encode()


class Signer:
    """An Ed25519 private key. Public keys and signatures are base64 text."""

    def __init__(self, seed: bytes) -> None:
        public_key, self._secret_key = bindings.crypto_sign_seed_keypair(seed)
        self.public_key = base64.b64encode(public_key).decode()

    @classmethod
    def generate(cls) -> Self:
        return cls(random(bindings.crypto_sign_SEEDBYTES))

    def sign(self, purpose: str, fingerprint: str) -> str:
        return base64.b64encode(self.sign_bytes(_build_message(purpose, fingerprint))).decode()

    def sign_bytes(self, message: bytes) -> bytes:
        return bindings.crypto_sign(message, self._secret_key)[: bindings.crypto_sign_BYTES]


def is_valid_ed25519_signature(public_key: bytes, message: bytes, signature: bytes) -> bool:
    # libsodium reads a fixed number of bytes from both buffers, whatever their actual lengths.
    sizes = bindings.crypto_sign_PUBLICKEYBYTES, bindings.crypto_sign_BYTES
    if (len(public_key), len(signature)) != sizes:
        return False
    try:
        bindings.crypto_sign_open(signature + message, public_key)
    except BadSignatureError:
        return False
    return True


def is_signed(public_key: str, purpose: str, fingerprint: str, signature: str) -> bool:
    try:
        key = base64.b64decode(public_key, validate=True)
        signature_bytes = base64.b64decode(signature, validate=True)
    except ValueError:
        return False
    return is_valid_ed25519_signature(key, _build_message(purpose, fingerprint), signature_bytes)
