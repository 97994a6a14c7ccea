"""Confirming the API keys and hosts that a restore suspended."""

from typing import NamedTuple

from ..core.events import Event
from ..errors import NotFound, WrongState
from ..registry.state import AccessConfirmed, Registry
from .hosts import get_host


class SuspendedCounts(NamedTuple):
    key_count: int
    host_count: int


def count_suspended(registry: Registry) -> SuspendedCounts:
    return SuspendedCounts(len(registry.suspended_keys), len(registry.suspended_hosts))


def confirm_key(registry: Registry, name: str, by: str) -> list[Event]:
    """End the suspension of the key `name`. A valid key gets no event."""
    if name not in registry.keys:
        raise NotFound("key-unknown", f"There is no key {name[:80]}. See `placet keys list`.")
    if registry.keys[name].revoked:
        raise WrongState(
            "key-revoked", f"The key {name} is revoked. `placet keys create` makes a new one."
        )
    if name not in registry.suspended_keys:
        return []
    return [AccessConfirmed(keys=(name,), hosts=(), by=by)]


def confirm_host(registry: Registry, host_id: str, by: str) -> list[Event]:
    """End the suspension of a host, and of the API key that is named after it."""
    if get_host(registry, host_id).revoked:
        raise WrongState(
            "host-revoked",
            f"The host {host_id} is revoked. It can join again after `placet hosts invite`.",
        )
    if host_id not in registry.suspended_hosts:
        return []
    keys = tuple(registry.suspended_keys & {host_id})
    return [AccessConfirmed(keys=keys, hosts=(host_id,), by=by)]
