"""Canonical JSON (RFC 8785), digests and fingerprints."""

import hashlib

import orjson

_OPTIONS = orjson.OPT_SORT_KEYS | orjson.OPT_STRICT_INTEGER


def to_canonical_json(value: object) -> bytes:
    """Serialize `value` as RFC 8785 JSON. It must have only ASCII keys and no floats.

    Records meet both conditions, under which sorted orjson output is identical to RFC 8785.
    """
    return orjson.dumps(value, option=_OPTIONS)


def compute_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def compute_salted_digest(salt: bytes, data: bytes) -> str:
    """Return a publishable digest: without the 32 random bytes of `salt`, `data` is unguessable."""
    hasher = hashlib.sha256(salt)
    hasher.update(data)
    return hasher.hexdigest()


def compute_fingerprint(value: object) -> str:
    return compute_digest(to_canonical_json(value))
