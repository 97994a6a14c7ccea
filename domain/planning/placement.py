"""The placement table: whether a job runs locally or remotely, needs consent, or is blocked."""

from functools import cached_property

from ..core.enums import Sensitivity
from ..core.rational import Amount, Fraction
from ..core.records import Code, PublicId, Record

MICROCENTS_PER_UNIT = 100_000_000
DEFAULT_COST_CEILING = Fraction(1, 10)


class PlacementLimits(Record):
    """The part of a policy that the placement table reads."""

    allow_external: bool = True
    cost_ceiling_microcents: Amount = DEFAULT_COST_CEILING * MICROCENTS_PER_UNIT


class PlacementPolicy(Record):
    """Egress policy. `allow_external` covers the fleet too; `allow_providers` only providers."""

    allow_external: bool = True
    allow_providers: bool = True
    cost_ceiling: Amount = DEFAULT_COST_CEILING  # for one job, in the planning policy's currency

    @cached_property
    def limits(self) -> PlacementLimits:
        return PlacementLimits(
            allow_external=self.allow_external,
            cost_ceiling_microcents=self.cost_ceiling * MICROCENTS_PER_UNIT,
        )


class PlacementJob(Record):
    """The job facts that placement reads. An omitted remote cost exceeds every ceiling."""

    sensitivity: Sensitivity = Sensitivity.RESTRICTED
    local_available: bool
    required_capability: PublicId | None = None
    local_has_capability: bool = False
    external_consented: bool = False
    remote_cost_microcents: Amount | None = None


class PlaceFile(Record):
    """The input of `placet place`."""

    job: PlacementJob
    policy: PlacementLimits = PlacementLimits()


class PlacementDecision(Code):
    LOCAL = "local"
    REMOTE = "remote"
    NEEDS_CONSENT = "needs-consent"
    BLOCKED = "blocked"


class PlacementReason(Code):
    CLASSIFIED = "classified"
    EXTERNAL_FORBIDDEN = "external-forbidden"
    CAPABILITY_GAP = "capability-gap"
    NO_LOCAL_ENGINE = "no-local-engine"
    COST_CEILING = "cost-ceiling"
    LOCAL_PREFERRED = "local-preferred"
    NO_PLAN = "no-plan"


class Placement(Record):
    decision: PlacementDecision
    reason: PlacementReason


def get_confinement_reason(
    sensitivity: Sensitivity, policy: PlacementLimits
) -> PlacementReason | None:
    """Return why no approval can let a job leave its device, or None if it may leave."""
    if sensitivity is Sensitivity.CLASSIFIED:
        return PlacementReason.CLASSIFIED
    if not policy.allow_external:
        return PlacementReason.EXTERNAL_FORBIDDEN
    return None


def decide_placement(job: PlacementJob, policy: PlacementLimits) -> Placement:
    """Apply the first matching rule. The rules are ordered from most to least protective."""
    if confinement_reason := get_confinement_reason(job.sensitivity, policy):
        decision = PlacementDecision.LOCAL if job.local_available else PlacementDecision.BLOCKED
        return Placement(decision=decision, reason=confinement_reason)

    if job.required_capability is not None and not job.local_has_capability:
        reason = PlacementReason.CAPABILITY_GAP
    elif not job.local_available:
        reason = PlacementReason.NO_LOCAL_ENGINE
    else:
        return Placement(decision=PlacementDecision.LOCAL, reason=PlacementReason.LOCAL_PREFERRED)

    if not job.external_consented:
        return Placement(decision=PlacementDecision.NEEDS_CONSENT, reason=reason)
    cost = job.remote_cost_microcents
    if cost is None or cost > policy.cost_ceiling_microcents:
        return Placement(
            decision=PlacementDecision.NEEDS_CONSENT, reason=PlacementReason.COST_CEILING
        )
    return Placement(decision=PlacementDecision.REMOTE, reason=reason)
