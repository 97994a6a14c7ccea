"""API keys. Only their digests are stored."""

from datetime import datetime
from pathlib import Path

from ...adapters.secret_files import create_file_if_absent, generate_api_key_secret
from ...domain.authority.api_keys import ApiKey, KeyTerms, Role, compute_secret_digest
from ...domain.core.events import Event
from ...domain.core.home_files import ADMIN_KEY_FILE
from ...domain.errors import Unauthenticated
from ...domain.registry.key_deciders import create_key, revoke_key
from ...domain.registry.state import Registry
from .live_registry import LiveRegistry

OWNER = "owner"


async def authenticate(live_registry: LiveRegistry, secret: str, *, fresh: bool = True) -> ApiKey:
    """Pass `fresh=False` only before a commit that would fail on a stale registry."""
    digest = compute_secret_digest(secret)
    key = live_registry.state.keys_by_secret.get(digest)
    if fresh or key is None or key.name in live_registry.state.suspended_keys:
        await live_registry.refresh()
        key = live_registry.state.keys_by_secret.get(digest)
    if key is None:
        raise Unauthenticated(
            "key-invalid", "This API key is unknown or revoked. `placet keys create` makes one."
        )
    if key.name in live_registry.state.suspended_keys:
        raise Unauthenticated(
            "key-suspended",
            f"The API key {key.name} is suspended, because a restore may have lost its revocation. "
            f"An admin can run `placet keys confirm {key.name}`.",
        )
    return key


async def ensure_admin_key(live_registry: LiveRegistry, home: Path) -> None:
    """Store a valid admin key in `home`, replacing one that was deleted or revoked."""
    path = home / ADMIN_KEY_FILE
    keys = (await live_registry.refresh()).state.keys.values()
    if path.exists():
        stored_digest = compute_secret_digest(path.read_text().strip())
        if any(key.revoked and key.secret_digest == stored_digest for key in keys):
            path.unlink()
    if not path.exists():
        create_file_if_absent(path, f"{generate_api_key_secret()}\n".encode())
    secret = path.read_text().strip()

    def decide_enrolment(registry: Registry, _: datetime) -> list[Event]:
        if compute_secret_digest(secret) in registry.keys_by_secret:
            return []
        names = ["admin", *(f"admin-{number}" for number in range(2, len(registry.keys) + 2))]
        name = next(name for name in names if name not in registry.keys)
        replaced_names = [key.name for key in registry.keys.values() if key.of_home]
        terms = KeyTerms(name=name, person=OWNER, roles=(Role.ADMIN,))
        revocations = [
            event for old_name in replaced_names for event in revoke_key(registry, old_name, name)
        ]
        return [*create_key(registry, terms, secret, None), *revocations]

    await live_registry.commit_change("create-admin-key", decide_enrolment)
