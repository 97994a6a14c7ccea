"""The planner's currency, display precision and tie-breakers."""

from typing import Annotated

from pydantic import AfterValidator, Field

from ..core.money import Currency, Money
from ..core.rational import Fraction
from ..core.records import Code, Record


def _reject_duplicates(values: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(values)) < len(values):
        raise ValueError("this list is an order, so it names each value once; remove the repeat")
    return values


AsOrder = AfterValidator(_reject_duplicates)


class TieBreaker(Code):
    LOWER_MAX_PATH_COST = "lower-max-path-cost"
    LOWER_P95_LATENCY = "lower-p95-latency"
    FEWER_NODES = "fewer-nodes"
    PREFER_LOCAL = "prefer-local"
    HIGHER_EFFORT = "higher-effort"


class PlanningPolicy(Record):
    currency: Currency = "USD"
    display_scale: int = Field(default=2, ge=0, le=30)
    tie_breakers: Annotated[tuple[TieBreaker, ...], AsOrder] = ()

    def to_money(self, amount: Fraction) -> Money:
        return Money.from_amount(amount, self.currency, self.display_scale)
