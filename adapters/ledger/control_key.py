"""Control's signing key and its endorsements, stored in the home.

The home is updated before the ledger, so neither a crash nor a restore breaks the key chain. A
retired private key is not kept.
"""

import secrets
from pathlib import Path

from ...domain.core.canonical import compute_digest
from ...domain.core.records import Record
from ...domain.core.signatures import Signer
from ...domain.registry.state import ControlKeyAdded
from ...domain.transparency.key_chain import endorse_key
from ..files import write_durably

CONTROL_KEY_FILE = "keys/control"
MAX_ROTATIONS_BEHIND = 10_000


class _Endorsement(Record):
    previous: str
    added: ControlKeyAdded


def get_endorsement_path(public_key: str) -> str:
    return f"keys/endorsements/{compute_digest(public_key.encode())[:32]}.json"


def rotate_control_key(home: Path, current: Signer) -> Signer:
    seed = secrets.token_bytes(32)
    successor = Signer(seed)
    endorsement = _Endorsement(
        previous=current.public_key, added=endorse_key(current, successor.public_key)
    )
    write_durably(
        home / get_endorsement_path(successor.public_key), endorsement.model_dump_json().encode()
    )
    write_durably(home / CONTROL_KEY_FILE, seed)
    return successor


def build_key_rotation_events(
    home: Path, recorded_key: str | None, current_key: str
) -> list[ControlKeyAdded]:
    """Return the events that lead from the ledger's `recorded_key` to the home's `current_key`.

    If no chain exists, `current_key` is added unendorsed, and auditors must obtain it again.
    """
    chain: list[ControlKeyAdded] = []
    key = current_key
    for _ in range(MAX_ROTATIONS_BEHIND):
        if key == recorded_key:
            return chain[::-1]
        if not (path := home / get_endorsement_path(key)).exists():
            break
        endorsement = _Endorsement.model_validate_json(path.read_bytes())
        chain.append(endorsement.added)
        key = endorsement.previous
    return [ControlKeyAdded(public_key=current_key)]
