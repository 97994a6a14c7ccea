"""Selects the waiting jobs that must be authorized again after a change to the registry."""

from collections.abc import Mapping, Set
from typing import Any

from ..core.events import Event
from ..registry import state as r
from .authorization import EGRESS_STOPPED
from .state import Job

# Authorization of a routed job reads nothing that these events change.
_IRRELEVANT_EVENTS = (
    r.CalibrationUpdated,
    r.HostEnrolled,
    r.HostLabelled,
    r.KeyCreated,
    r.SigningKeyRegistered,
)


def can_affect_waiting_jobs(event: Event, registry_before: r.Registry) -> bool:
    """Return False only if `event` is known to affect no waiting job outside a batch."""
    if isinstance(event, r.ConsentGranted):
        return event.consent.terms.batch is None
    if isinstance(event, r.ConsentRevoked) and event.consent in registry_before.consents:
        return registry_before.consents[event.consent].terms.batch is None
    return not isinstance(event, _IRRELEVANT_EVENTS)


def may_use_candidates(summary: Mapping[str, Any], candidates: Set[str]) -> bool:
    """A challenge lists a job's remaining candidates. A suspended job has none, so it matches."""
    challenges = summary["challenges"]
    return not challenges or any(
        not candidates.isdisjoint(challenge["candidates"]) for challenge in challenges
    )


def is_suspended_until_reconfigured(job: Job) -> bool:
    """Return whether only new rules or a restart can resume `job`."""
    return job.suspension_reason not in (None, EGRESS_STOPPED)
