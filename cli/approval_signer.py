"""Signs approvals with the approver's personal key."""

from pathlib import Path

from ..adapters.secret_files import load_or_create_key
from ..client import Client
from ..client.discovery import get_default_home
from ..domain.authority.challenges import Approval, SignedBy
from ..domain.core.signatures import Signer


def sign_approval(client: Client, fingerprint: str, home: Path | None = None) -> Approval:
    """Sign `fingerprint` with the key in `home`, which is created and registered on first use."""
    signer = Signer(load_or_create_key(home or get_default_home(), "approver"))
    key = client.keys.me()
    if key.signing_key != signer.public_key:
        client.keys.set_signing_key(signer.public_key)
    approval = Approval(
        approves=fingerprint, key=key.name, person=key.person, signed_by=SignedBy.APPROVER
    )
    return approval.sign(signer)
