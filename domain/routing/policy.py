"""The thresholds that a route must meet, and the criteria that rank routes."""

from typing import Annotated

from ..core.documents import Constraints
from ..core.enums import Boundary, RuntimeKind
from ..core.rational import Amount, Ratio
from ..core.records import Code, Count, PositiveCount, Record
from ..planning.placement import PlacementPolicy
from ..planning.policy import AsOrder, PlanningPolicy


class Criterion(Code):
    """A ranking criterion. Members are declared in the default order."""

    PREFERRED_RUNTIME = "preferred-runtime"
    PREFERRED_PRIVACY_BOUNDARY = "preferred-privacy-boundary"
    LOWER_EXPECTED_MONEY = "lower-expected-money"
    LOWER_MAX_MONEY = "lower-max-money"
    LOWER_FAILURE_PROBABILITY = "lower-failure-probability"
    LOWER_FALLBACK_EXPOSURE = "lower-fallback-exposure"
    LOWER_MAX_PATH_LATENCY = "lower-max-path-latency"
    LOWER_ENERGY = "lower-energy"
    LOWER_DEVICE_PRESSURE = "lower-device-pressure"
    FEWER_NODES = "fewer-nodes"
    CANONICAL_PLAN_ID = "canonical-plan-id"


class Thresholds(Constraints):
    """Inclusive limits. An omitted limit does not constrain."""

    max_expected_cost: Amount | None = None
    max_path_cost: Amount | None = None
    max_failure_probability: Ratio | None = None
    max_fallback_exposure: Ratio | None = None
    max_latency_ms: Count | None = None
    max_energy_mwh: Amount | None = None
    max_device_pressure: Ratio | None = None
    max_nodes: PositiveCount | None = None


class RoutingPolicy(Record):
    """The thresholds and ranking of plans: by each criterion of `order`, and finally by id.

    A preference lists the best value first. A value that it omits ranks last.
    """

    thresholds: Thresholds = Thresholds()
    order: Annotated[tuple[Criterion, ...], AsOrder] = tuple(Criterion)
    preferred_runtimes: Annotated[tuple[RuntimeKind, ...], AsOrder] = (
        RuntimeKind.LOCAL,
        RuntimeKind.HYBRID,
        RuntimeKind.CLOUD,
    )
    preferred_boundaries: Annotated[tuple[Boundary, ...], AsOrder] = (
        Boundary.LOCAL_DEVICE,
        Boundary.CUSTOMER_CONTROLLED,
        Boundary.PROVIDER_MANAGED,
    )


class JobPolicy(Record):
    """All of the policy that a job's route depends on."""

    placement: PlacementPolicy = PlacementPolicy()
    planning: PlanningPolicy = PlanningPolicy()
    routing: RoutingPolicy = RoutingPolicy()
