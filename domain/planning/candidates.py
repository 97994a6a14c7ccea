"""Candidate models for the nodes of a plan. A field that is `None` is unknown."""

import math
from datetime import datetime
from functools import cached_property
from typing import Annotated, Any, NamedTuple

from pydantic import ValidatorFunctionWrapHandler, WrapValidator, field_validator

from ..core.enums import Boundary, Dimension, Effort, RuntimeKind, TrainingUse
from ..core.money import Currency
from ..core.rational import Amount
from ..core.records import Count, IdSet, Instant, PositiveCount, PublicId, Record


def _reject_duplicate_keys(raw_mapping: Any, handler: ValidatorFunctionWrapHandler) -> Any:
    mapping = handler(raw_mapping)
    if len(mapping) < len(raw_mapping):
        raise ValueError("a key is repeated in another letter case; keep one")
    return mapping


EachKeyOnce = WrapValidator(_reject_duplicate_keys)


class Rate(Record):
    amount: Amount
    per: PositiveCount = 1


class Tier(Record):
    """Rates that apply to the whole request when its total input exceeds `above_input_tokens`."""

    above_input_tokens: Count
    rates: Annotated[dict[Dimension, Rate], EachKeyOnce]


class Tariff(NamedTuple):
    """Rates over a common denominator, so that a cost is a sum of integers."""

    above_input_tokens: int
    numerators: dict[Dimension, int]
    denominator: int


def _build_tariff(above_input_tokens: int, rates: dict[Dimension, Rate]) -> Tariff:
    unit_prices = {dimension: rate.amount / rate.per for dimension, rate in rates.items()}
    denominator = math.lcm(*(price.denominator for price in unit_prices.values()))
    numerators = {dimension: int(price * denominator) for dimension, price in unit_prices.items()}
    return Tariff(above_input_tokens, numerators, denominator)


class Prices(Record):
    currency: Currency
    valid_until: Instant
    rates: Annotated[dict[Dimension, Rate], EachKeyOnce] = {}
    tiers: tuple[Tier, ...] = ()

    @field_validator("tiers")
    @classmethod
    def _sort_tiers(cls, tiers: tuple[Tier, ...]) -> tuple[Tier, ...]:
        if len({tier.above_input_tokens for tier in tiers}) < len(tiers):
            raise ValueError("two tiers have the same above_input_tokens; keep one")
        return tuple(sorted(tiers, key=lambda tier: tier.above_input_tokens))

    @cached_property
    def tariffs(self) -> tuple[Tariff, ...]:
        """The base rates, then each tier in ascending order."""
        tiers = (_build_tariff(tier.above_input_tokens, tier.rates) for tier in self.tiers)
        return _build_tariff(-1, self.rates), *tiers


class Privacy(Record):
    boundary: Boundary = Boundary.UNKNOWN
    training_use: TrainingUse = TrainingUse.UNKNOWN
    retention_days: Count | None = None


class Candidate(Record):
    id: PublicId
    runtime: RuntimeKind
    effort: Effort | None = None
    capabilities: IdSet = ()
    context_tokens: Count | None = None
    max_output_tokens: Count | None = None
    tools: IdSet = ()
    privacy: Privacy = Privacy()
    valid_until: Instant
    prices: Prices | None = None

    @property
    def expires(self) -> datetime:
        """The earlier of the candidate's expiry and its price's expiry."""
        return min(self.valid_until, self.prices.valid_until) if self.prices else self.valid_until

    @property
    def off_device(self) -> bool:
        """Whether calls leave the device. Cloud and hybrid runtimes do, whatever their boundary."""
        return (
            self.runtime is not RuntimeKind.LOCAL
            or self.privacy.boundary is not Boundary.LOCAL_DEVICE
        )
