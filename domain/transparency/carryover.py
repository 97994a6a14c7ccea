"""The restrictions and spending that carry over from a replaced ledger to the restored one."""

from collections.abc import Iterator, Mapping
from datetime import date
from typing import Self

from ..core.events import Event
from ..core.rational import ZERO, Amount, Fraction
from ..core.records import Digest, PublicId, Record
from ..registry.state import (
    AccessSuspended,
    EgressSwitched,
    HostRevoked,
    KeyRevoked,
    Registry,
    SigningKeyRegistered,
)
from .rollback_events import RESTORE_ACTOR, CarriedCost


class Carryover(Record):
    """The known state before a restore. The default value means that nothing is known.

    Keys are identified by their secret's digest, because a name that a restore lost can be reused.
    """

    revoked_keys: frozenset[Digest] = frozenset()
    revoked_hosts: frozenset[PublicId] = frozenset()

    # Only a ledger that is verified to be complete sets these.
    valid_keys: frozenset[Digest] = frozenset()
    valid_hosts: frozenset[PublicId] = frozenset()
    signing_keys: dict[Digest, str] = {}
    egress_allowed: bool = False
    spent: dict[str, Amount] | None = None  # the balance of each `spent` account

    @classmethod
    def from_complete_ledger(cls, registry: Registry, spent: Mapping[str, Fraction]) -> Self:
        keys = registry.keys_by_secret
        return cls(
            valid_keys=frozenset(
                digest for digest, key in keys.items() if key.name not in registry.suspended_keys
            ),
            valid_hosts=frozenset(
                filter(registry.get_active_host, registry.hosts.keys() - registry.suspended_hosts)
            ),
            signing_keys={
                digest: key.signing_key for digest, key in keys.items() if key.signing_key
            },
            egress_allowed=not registry.egress_stopped,
            spent={account: amount for account, amount in spent.items() if amount > 0},
        )

    def add_revocations(self, registry: Registry) -> Self:
        """Return a copy with the revocations in `registry`, which need not be complete."""
        keys = (key.secret_digest for key in registry.keys.values() if key.revoked)
        hosts = (host.id for host in registry.hosts.values() if host.revoked)
        return self.replace(
            revoked_keys=self.revoked_keys.union(keys),
            revoked_hosts=self.revoked_hosts.union(hosts),
        )

    def compute_missing_costs(
        self, restored_spent: Mapping[str, Fraction]
    ) -> tuple[CarriedCost, ...] | None:
        """Return the spending that `restored_spent` lacks, or None if that is unknown."""
        if self.spent is None:
            return None
        costs: list[CarriedCost] = []
        for account, balance in sorted(self.spent.items()):
            if (amount := balance - restored_spent.get(account, ZERO)) > 0:
                _, day, currency, key, candidate = account.split(" ")
                costs.append(
                    CarriedCost(
                        day=date.fromisoformat(day),
                        currency=currency,
                        key=key,
                        candidate=candidate,
                        amount=amount,
                    )
                )
        return tuple(costs)


def reapply_restrictions(
    registry: Registry, carryover: Carryover, admin_key_digest: str | None, control_host: str
) -> list[Event]:
    """Revoke what is known to be revoked, and suspend whatever is not known to be valid.

    The home's admin key and control's host are never suspended, so that an admin can confirm the
    rest. No restriction in `registry` is lifted, and a repeated call returns no events.
    """
    events = list(_reapply_revocations(registry, carryover, control_host))
    known_keys = carryover.valid_keys | carryover.revoked_keys | {admin_key_digest}
    known_hosts = carryover.valid_hosts | carryover.revoked_hosts | {control_host}
    keys = {key.name for digest, key in registry.keys_by_secret.items() if digest not in known_keys}
    hosts = set(filter(registry.get_active_host, registry.hosts.keys() - known_hosts))
    keys -= registry.suspended_keys
    hosts -= registry.suspended_hosts
    if keys or hosts:
        events.append(AccessSuspended(keys=tuple(keys), hosts=tuple(hosts)))

    # A key registers its signing key once, and a restore must not allow a second registration.
    for digest, key in registry.keys_by_secret.items():
        if key.signing_key is None and (public_key := carryover.signing_keys.get(digest)):
            events.append(SigningKeyRegistered(key=key.name, public_key=public_key))
    if not (carryover.egress_allowed or registry.egress_stopped):
        events.append(EgressSwitched(stopped=True, by=RESTORE_ACTOR))
    return events


def _reapply_revocations(
    registry: Registry, carryover: Carryover, control_host: str
) -> Iterator[Event]:
    for digest, key in registry.keys_by_secret.items():
        if digest in carryover.revoked_keys:
            yield KeyRevoked(key=key.name, by=RESTORE_ACTOR)
    for host_id in sorted(carryover.revoked_hosts - {control_host}):
        if registry.get_active_host(host_id):
            yield HostRevoked(host=host_id, by=RESTORE_ACTOR)
