import pytest
from pydantic import ValidationError

from placet.domain.core.rational import Fraction
from placet.domain.planning.candidates import Prices
from placet.domain.planning.pricing import build_call_usage, compute_cost
from support.plans import make_prices

IN, OUT, CACHED, WRITE = "input-token", "output-token", "cached-input-token", "cache-write-token"


def make_per_million_prices(rates, **changes):
    return Prices(**make_prices(rates, per=10**6, **changes))


def make_tier(above_input_tokens, rates):
    return {
        "above_input_tokens": above_input_tokens,
        "rates": make_prices(rates, per=10**6)["rates"],
    }


@pytest.mark.parametrize(
    ("rates", "usage", "cost"),
    [
        ({IN: 3, OUT: 15, CACHED: "0.30"}, {IN: 12000, OUT: 1500, CACHED: 8000}, "609/10000"),
        ({IN: 3, WRITE: "3.75", OUT: 15}, {IN: 3, WRITE: 12304, OUT: 550}, "0.054399"),
        ({IN: "2.50", CACHED: "1.25", OUT: 10}, {IN: 86, CACHED: 1920, OUT: 300}, "0.005615"),
        ({"second": 3_000_000}, {"second": Fraction(1, 7), IN: 0}, "3/7"),
    ],
)
def test_each_dimension_is_billed_once_and_exactly(rates, usage, cost):
    assert compute_cost(make_per_million_prices(rates), usage) == Fraction(cost)


def test_one_token_past_a_tier_reprices_the_whole_request():
    tiers = [
        make_tier(900_000, {IN: 99, OUT: 99}),
        make_tier(200_000, {IN: 6, OUT: "22.50", CACHED: "0.60"}),
    ]
    tiered = make_per_million_prices({IN: 3, OUT: 15}, tiers=tiers)
    assert compute_cost(tiered, {IN: 200_000, OUT: 1000}) == Fraction("0.615")
    assert compute_cost(tiered, {IN: 200_000, OUT: 1000, CACHED: 1}) == Fraction("1.2225006")
    assert compute_cost(tiered, {IN: 1_000_000, OUT: 0}) == 99


@pytest.mark.parametrize(
    ("rates", "usage"), [({}, {}), ({IN: 1}, {IN: 1, OUT: 1}), ({IN: 1, OUT: 0}, {IN: 1})]
)
def test_an_incomplete_price_is_never_zero(rates, usage):
    assert compute_cost(make_per_million_prices(rates), usage) is None


def test_call_usage_includes_every_priced_dimension():
    mixed = Prices(**make_prices({IN: 1, OUT: 2, CACHED: 5, "request": 10, "minute": 6}))
    assert compute_cost(mixed, build_call_usage(mixed, {IN: 3, OUT: 4}, duration_ms=30_000)) == 24


def test_tokens_are_free_only_if_no_token_dimension_is_priced():
    by_request, by_input = Prices(**make_prices({"request": 7})), Prices(**make_prices({IN: 7}))
    assert compute_cost(by_request, build_call_usage(by_request, {IN: 3, OUT: 4}, 0)) == 7
    assert compute_cost(by_input, build_call_usage(by_input, {IN: 3, OUT: 4}, 0)) is None


def test_a_per_request_price_never_uses_its_base_rate_above_a_tier():
    def compute_call_cost(token_rates, input_tokens):
        tiers = [make_tier(100, {"request": 2 * 10**6} | token_rates)]
        tiered = make_per_million_prices({"request": 10**6} | token_rates, tiers=tiers)
        return compute_cost(tiered, build_call_usage(tiered, {IN: input_tokens, OUT: 4}, 0))

    assert [compute_call_cost({IN: 0, OUT: 0}, tokens) for tokens in (100, 101)] == [1, 2]
    assert compute_call_cost({}, 101) is None


@pytest.mark.parametrize("token_rates", [{}, {IN: 0, OUT: 0}])
def test_a_tool_priced_per_call_is_charged_for_one_call(token_rates):
    by_call = Prices(**make_prices({"tool-call": 7} | token_rates))
    assert compute_cost(by_call, build_call_usage(by_call, {IN: 3, OUT: 4}, 0)) == 7


def test_duplicate_rates_and_tiers_are_rejected():
    with pytest.raises(ValidationError, match="repeated"):
        make_per_million_prices({IN: 9, IN.upper(): 0})
    with pytest.raises(ValidationError, match="same above_input_tokens"):
        make_per_million_prices({IN: 1}, tiers=[make_tier(5, {IN: 2}), make_tier(5, {IN: 3})])
