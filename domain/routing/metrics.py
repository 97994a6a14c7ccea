"""Metrics of a plan other than its cost, derived from its tree."""

from collections.abc import Mapping
from datetime import datetime
from typing import Annotated

from pydantic import PlainSerializer, PlainValidator

from ..core.enums import Outcome, RuntimeKind
from ..core.rational import ZERO, Amount, Fraction, Ratio, Rational, parse_rational
from ..core.records import Code, Count, Instant, PositiveCount, PublicId, Record
from ..planning.planner import Plan
from ..planning.proposals import RECOVERY_ROLES


class Unmeasured(Code):
    UNKNOWN = "unknown"  # fails any threshold, and ranks worst
    NOT_APPLICABLE = "not-applicable"  # passes any threshold, and ranks best


def _parse_metric_value(value: object) -> Fraction | Unmeasured:
    is_unmeasured = isinstance(value, str) and value in tuple(Unmeasured)
    return Unmeasured(value) if is_unmeasured else parse_rational(value)


MetricValue = Annotated[
    Fraction | Unmeasured,
    PlainValidator(_parse_metric_value, json_schema_input_type=str),
    PlainSerializer(str, return_type=str, when_used="json"),
]


class Evidence(Record):
    """The measured energy use and device pressure of one call to a local candidate."""

    candidate: PublicId
    energy_mwh: Amount | None = None
    device_pressure: Ratio | None = None
    valid_until: Instant


class Metrics(Record):
    failure_probability: Rational
    fallback_exposure: Rational
    latency_ms: Count | None = None  # of the slowest path; None is unknown
    energy_mwh: MetricValue
    device_pressure: MetricValue
    nodes: PositiveCount


def compute_plan_metrics(plan: Plan, evidence: Mapping[str, Evidence], at: datetime) -> Metrics:
    """Compute the metrics of `plan` from the unexpired `evidence`, keyed by candidate id."""
    reach = plan.tree.compute_reach()
    energy_mwh, device_pressure = _compute_device_metrics(plan, reach, evidence, at)
    failures = (
        reach[node.id] * branch.probability
        for node in plan.nodes
        for branch in node.outcomes
        if branch.next is None and branch.code is not Outcome.SUCCESS
    )
    return Metrics(
        failure_probability=sum(failures, ZERO),
        fallback_exposure=_compute_fallback_exposure(plan, reach),
        latency_ms=plan.latency_ms,
        energy_mwh=energy_mwh,
        device_pressure=device_pressure,
        nodes=len(plan.nodes),
    )


def _compute_fallback_exposure(plan: Plan, reach: Mapping[str, Fraction]) -> Fraction:
    """Return the probability that any retry or fallback runs, counting each path once."""
    exposure = ZERO
    counted_ids: set[str | None] = set()
    for node in plan.nodes:
        if node.id not in counted_ids:
            if node.role not in RECOVERY_ROLES:
                continue
            exposure += reach[node.id]
        counted_ids.update(branch.next for branch in node.outcomes)
    return exposure


def _compute_device_metrics(
    plan: Plan, reach: Mapping[str, Fraction], evidence: Mapping[str, Evidence], at: datetime
) -> tuple[Fraction | Unmeasured, Fraction | Unmeasured]:
    # A hybrid runtime does part of its work on the device, so it needs evidence too.
    local_nodes = [
        node for node in plan.nodes if plan.candidates[node.candidate].runtime != RuntimeKind.CLOUD
    ]
    if not local_nodes:
        return Unmeasured.NOT_APPLICABLE, Unmeasured.NOT_APPLICABLE
    energies: list[Fraction] = []
    pressures: list[Fraction] = []
    for node in local_nodes:
        measurement = evidence.get(node.candidate)
        if measurement is None or measurement.valid_until <= at:
            continue
        if measurement.energy_mwh is not None:
            energies.append(reach[node.id] * measurement.energy_mwh)
        if measurement.device_pressure is not None:
            pressures.append(measurement.device_pressure)
    return (
        sum(energies, ZERO) if len(energies) == len(local_nodes) else Unmeasured.UNKNOWN,
        max(pressures) if len(pressures) == len(local_nodes) else Unmeasured.UNKNOWN,
    )
