"""The chain of endorsed keys that an auditor may trust, starting from a trust anchor."""

from base64 import b64decode, b64encode
from collections.abc import Iterable

from ..core.signatures import Signer, is_signed
from ..registry.state import ControlKeyAdded
from .checkpoints import VerifierKey

_SIGNATURE_PURPOSE = "control-key"


def format_log_origin(ledger_id: str) -> str:
    """Return the origin name under which a ledger's checkpoints are signed."""
    return f"placet/{ledger_id}"


def endorse_key(previous: Signer, public_key: str) -> ControlKeyAdded:
    return ControlKeyAdded(
        public_key=public_key, endorsement=previous.sign(_SIGNATURE_PURPOSE, public_key)
    )


def is_endorsed(addition: ControlKeyAdded, previous_public_key: str) -> bool:
    return is_signed(
        previous_public_key, _SIGNATURE_PURPOSE, addition.public_key, addition.endorsement or ""
    )


def list_trusted_keys(
    trust_anchor: VerifierKey, additions: Iterable[ControlKeyAdded]
) -> list[VerifierKey]:
    """Return `trust_anchor`, followed by each key that its predecessor endorsed.

    `additions` must be in ledger order, and need not be trusted. All keys but the last are retired,
    so a checkpoint that covers all of `additions` must be signed by the last. Trust never
    propagates backward, because anyone can endorse any key.
    """
    keys, latest_key = [trust_anchor], b64encode(trust_anchor.public_key).decode()
    for addition in additions:
        if is_endorsed(addition, latest_key):
            latest_key = addition.public_key
            keys += list_ledger_keys(trust_anchor.name, [addition])
    return keys


def list_ledger_keys(origin: str, additions: Iterable[ControlKeyAdded]) -> list[VerifierKey]:
    """Return every key in `additions`, to verify a checkpoint older than the auditor's key.

    This is sound only if that checkpoint is then compared with a tree signed by a trusted key.
    """
    return [VerifierKey(origin, b64decode(addition.public_key)) for addition in additions]
