"""The exact cost of one call."""

from collections.abc import Mapping, Sequence

from ..core.enums import Dimension
from ..core.rational import Fraction
from .candidates import Prices, Tariff

Quantities = Mapping[Dimension, Fraction | int]

_INPUT = Dimension.INPUT_TOKEN
_CACHED = Dimension.CACHED_INPUT_TOKEN
_CACHE_WRITE = Dimension.CACHE_WRITE_TOKEN
_TOKEN_KINDS = frozenset({_INPUT, _CACHED, _CACHE_WRITE, Dimension.OUTPUT_TOKEN})


def sum_input_tokens(usage: Quantities) -> Fraction | int:
    return usage.get(_INPUT, 0) + usage.get(_CACHED, 0) + usage.get(_CACHE_WRITE, 0)


def compute_cost(prices: Prices, usage: Quantities) -> Fraction | None:
    """Return the cost of `usage`, or None if the price is incomplete.

    A price is incomplete if it has no rates, a rate for a dimension missing from `usage`, or no
    rate for a nonzero usage. A tier replaces all of the base rates.
    """
    cost = compute_unreduced_cost(prices.tariffs, usage)
    return None if cost is None else Fraction(*cost)


def compute_unreduced_cost(tariffs: Sequence[Tariff], usage: Quantities) -> tuple[int, int] | None:
    """Return `compute_cost` as (numerator, denominator), for callers that sum many costs."""
    tariff = tariffs[0]
    if len(tariffs) > 1:
        tokens = sum_input_tokens(usage)
        tariff = next(tier for tier in reversed(tariffs) if tokens > tier.above_input_tokens)
    _, numerators, denominator = tariff

    total = 0
    try:
        for dimension, numerator in numerators.items():
            total += usage[dimension] * numerator
    except KeyError:
        return None
    if len(usage) > len(numerators) and any(usage[key] for key in usage.keys() - numerators):
        return None
    return (total.numerator, total.denominator * denominator) if numerators else None


def build_call_usage(
    prices: Prices, tokens: Quantities, duration_ms: int
) -> dict[Dimension, Fraction | int]:
    """Return the usage of one call in every dimension that `prices` has a rate for.

    `tokens` is omitted if it cannot affect the cost: there is no token rate and no tier.
    """
    tariffs = prices.tariffs
    priced = {dimension for tariff in tariffs for dimension in tariff.numerators}
    charged = {kind for tariff in tariffs for kind, rate in tariff.numerators.items() if rate}
    per_call_usage = {
        Dimension.REQUEST: 1,
        # A call to an MCP tool counts as one. Models are given no provider-executed tools.
        Dimension.TOOL_CALL: int(_TOKEN_KINDS.isdisjoint(charged)),
        Dimension.SECOND: Fraction(duration_ms, 1000),
        Dimension.MINUTE: Fraction(duration_ms, 60_000),
    }
    usage = {dimension: per_call_usage.get(dimension, 0) for dimension in sorted(priced)}
    return usage if len(tariffs) == 1 and _TOKEN_KINDS.isdisjoint(priced) else usage | dict(tokens)
