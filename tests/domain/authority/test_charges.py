import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from placet.domain.authority.charges import (
    compute_usage_cost,
    compute_worst_case_cost,
    is_token_priced,
)
from placet.domain.core.enums import Dimension
from placet.domain.core.inference import Usage
from placet.domain.core.rational import parse_rational
from placet.domain.planning.candidates import Prices
from support.plans import make_prices


def make_per_million_prices(rates, **changes):
    return make_prices(rates, per=10**6, **changes)


def make_tiered_prices(base, above_input_tokens, rates):
    tier = {
        "above_input_tokens": above_input_tokens,
        "rates": make_per_million_prices(rates)["rates"],
    }
    return Prices(**make_per_million_prices(base, tiers=[tier]))


LONG_CONTEXT = make_tiered_prices(
    {"input-token": 3, "output-token": 15},
    200_000,
    {"input-token": 6, "output-token": "22.50", "cached-input-token": "0.60"},
)


@pytest.mark.parametrize(("cached", "cost"), [(0, "0.615"), (1, "1.2225006")])
def test_one_token_past_a_tier_reprices_the_whole_request(cached, cost):
    usage = Usage(input_tokens=200_000, output_tokens=1000, cached_input_tokens=cached)
    assert compute_usage_cost(LONG_CONTEXT, usage, 0) == parse_rational(cost)


@pytest.mark.parametrize(("bound", "cost"), [(200_000, "0.615"), (200_001, "1.222506")])
def test_the_worst_case_counts_a_tier_only_if_the_input_can_reach_it(bound, cost):
    assert compute_worst_case_cost(LONG_CONTEXT, bound, 1000, 0) == parse_rational(cost)


def test_worst_case_can_be_just_below_a_cheaper_tier():
    discounted = make_tiered_prices({"input-token": 10}, 100, {"input-token": 1})
    assert compute_worst_case_cost(discounted, 500, 0, 0) == parse_rational("0.001")


def test_a_tier_makes_prices_token_priced_even_if_tokens_are_free():
    free = {"input-token": 0, "output-token": 0}
    assert not is_token_priced(Prices(**make_per_million_prices(free | {"request": 1})))
    assert is_token_priced(make_tiered_prices(free | {"request": 1}, 1000, free | {"request": 2}))


def test_a_tier_that_lacks_a_rate_still_counts_in_the_worst_case():
    incomplete = make_tiered_prices({"input-token": 1, "output-token": 1}, 100, {"input-token": 50})
    assert compute_worst_case_cost(incomplete, 1000, 10, 0) == parse_rational("0.05")


_RATES = st.dictionaries(
    st.sampled_from(Dimension),
    st.fixed_dictionaries({"amount": st.integers(0, 30), "per": st.sampled_from([1, 7, 1000])}),
    min_size=1,
)
_TIERS = st.lists(
    st.fixed_dictionaries({"above_input_tokens": st.integers(0, 40), "rates": _RATES}),
    max_size=3,
    unique_by=lambda tier: tier["above_input_tokens"],
)
_COUNTS = st.just(0) | st.integers(0, 20)


@settings(max_examples=300)
@given(_RATES, _TIERS, st.tuples(*[_COUNTS] * 5), st.tuples(*[_COUNTS] * 3))
def test_no_usage_within_the_bounds_costs_more_than_the_worst_case(rates, tiers, quantities, slack):
    prices = Prices(**make_prices({}) | {"rates": rates, "tiers": tiers})
    uncached, cached, written, output, duration_ms = quantities
    usage = Usage(
        input_tokens=uncached,
        cached_input_tokens=cached,
        cache_write_tokens=written,
        output_tokens=output,
    )
    bounds = (uncached + cached + written + slack[0], output + slack[1], duration_ms + slack[2])
    cost = compute_usage_cost(prices, usage, duration_ms)
    assert cost is None or cost <= compute_worst_case_cost(prices, *bounds)
