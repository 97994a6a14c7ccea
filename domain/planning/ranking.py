"""Lexicographic ranking that reports the deciding rule."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ..core.enums import RuntimeKind
from .planner import Plan
from .policy import PlanningPolicy, TieBreaker
from .requirements import get_effort_rank


def rank_items[Item](
    items: Iterable[Item], rules: Mapping[str, Callable[[Item], Any]]
) -> list[tuple[Item, str | None]]:
    """Sort `items` best first, pairing each with the first rule on which it lost to the best.

    Each rule returns a sort key, and the lower key wins. The last rule must be unique per item.
    """
    keyed_items = [([get_key(item) for get_key in rules.values()], item) for item in items]
    keyed_items.sort(key=lambda pair: pair[0])

    def find_deciding_rule(keys: list[Any]) -> str | None:
        comparisons = zip(rules, keys, keyed_items[0][0], strict=True)
        return next((name for name, key, best_key in comparisons if key != best_key), None)

    return [(item, find_deciding_rule(keys)) for keys, item in keyed_items]


_TIE_BREAKERS: dict[TieBreaker, Callable[[Plan], Any]] = {
    TieBreaker.LOWER_MAX_PATH_COST: lambda plan: plan.max_path_cost,
    TieBreaker.LOWER_P95_LATENCY: lambda plan: (plan.latency_ms is None, plan.latency_ms or 0),
    TieBreaker.FEWER_NODES: lambda plan: len(plan.nodes),
    TieBreaker.PREFER_LOCAL: lambda plan: plan.primary.runtime is not RuntimeKind.LOCAL,
    TieBreaker.HIGHER_EFFORT: lambda plan: -get_effort_rank(plan.primary.effort),
}


def rank_plans_by_cost(
    plans: Iterable[Plan], policy: PlanningPolicy
) -> list[tuple[Plan, str | None]]:
    """Return the plans best first, each paired with the rule on which it lost."""
    rules: dict[str, Callable[[Plan], Any]] = {
        "lower-expected-cost": lambda plan: plan.expected_cost,
        **{rule.value: _TIE_BREAKERS[rule] for rule in policy.tie_breakers},
        "canonical-proposal-id": lambda plan: plan.id,
    }
    return rank_items(plans, rules)
