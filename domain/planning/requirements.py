"""The requirements on every node of a plan. An omitted requirement does not constrain."""

from collections.abc import Callable
from typing import Annotated

from ..core.documents import Constraints
from ..core.enums import Boundary, Effort, TrainingUse
from ..core.records import AsSet, Count, IdSet

INDEPENDENT_REVIEW = "independent-review"

_EFFORT_RANKS = {effort: rank for rank, effort in enumerate(Effort)}


def get_effort_rank(effort: Effort | None) -> int:
    """Return a rank that increases with `effort`. An unknown effort ranks lowest."""
    return -1 if effort is None else _EFFORT_RANKS[effort]


class Requirements(Constraints):
    """Plan requirements. `boundaries` and `training_use` are allowlists: empty allows nothing."""

    capabilities: IdSet = ()
    min_effort: Effort | None = None
    min_context_tokens: Count | None = None
    min_output_tokens: Count | None = None
    boundaries: Annotated[tuple[Boundary, ...], AsSet] | None = None
    training_use: Annotated[tuple[TrainingUse, ...], AsSet] | None = None
    known_retention: bool = False
    max_retention_days: Count | None = None
    required_checks: IdSet = ()
    required_tools: IdSet = ()
    forbidden_tools: IdSet = ()
    max_latency_ms: Count | None = None

    def tighten(self, other: Requirements) -> Requirements:
        """Return the conjunction of both sets of requirements. `other` cannot loosen any."""
        return Requirements(
            capabilities=self.capabilities + other.capabilities,
            min_effort=max(self.min_effort, other.min_effort, key=get_effort_rank),
            min_context_tokens=_merge(max, self.min_context_tokens, other.min_context_tokens),
            min_output_tokens=_merge(max, self.min_output_tokens, other.min_output_tokens),
            boundaries=_merge(_intersect, self.boundaries, other.boundaries),
            training_use=_merge(_intersect, self.training_use, other.training_use),
            known_retention=self.known_retention or other.known_retention,
            max_retention_days=_merge(min, self.max_retention_days, other.max_retention_days),
            required_checks=self.required_checks + other.required_checks,
            required_tools=self.required_tools + other.required_tools,
            forbidden_tools=self.forbidden_tools + other.forbidden_tools,
            max_latency_ms=_merge(min, self.max_latency_ms, other.max_latency_ms),
        )


def _merge[Limit](
    select_stricter: Callable[[Limit, Limit], Limit], first: Limit | None, second: Limit | None
) -> Limit | None:
    if first is None:
        return second
    return first if second is None else select_stricter(first, second)


def _intersect[Allowed: str](
    first: tuple[Allowed, ...], second: tuple[Allowed, ...]
) -> tuple[Allowed, ...]:
    return tuple(value for value in first if value in second)
