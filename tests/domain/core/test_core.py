"""Canonical JSON, rational numbers, ids, timestamps and durations."""

from datetime import UTC, datetime, timedelta
from fractions import Fraction

import pytest
import rfc8785
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError

from placet.domain.core.canonical import to_canonical_json
from placet.domain.core.durations import format_duration, parse_duration
from placet.domain.core.events import EVENT_TYPES
from placet.domain.core.money import format_amount
from placet.domain.core.rational import parse_rational
from placet.domain.core.records import MAX_INTEGER, Count, Instant, validate_public_id
from placet.domain.operations.stream_kinds import STREAM_KINDS

KEYS = st.text(st.characters(codec="ascii"))
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-MAX_INTEGER, MAX_INTEGER) | st.text(),
    lambda children: st.lists(children) | st.dictionaries(KEYS, children),
    max_leaves=12,
)


@settings(max_examples=300)
@given(JSON)
def test_canonical_json_matches_rfc_8785(value):
    assert to_canonical_json(value) == rfc8785.dumps(value)


def test_an_integer_beyond_the_exact_json_range_is_rejected():
    with pytest.raises(TypeError):
        to_canonical_json(MAX_INTEGER + 1)


def iterate_schema_types(schema):
    if isinstance(schema, dict):
        if isinstance(schema.get("type"), str):
            yield schema["type"]
        for value in schema.values():
            yield from iterate_schema_types(value)
    elif isinstance(schema, list):
        for value in schema:
            yield from iterate_schema_types(value)


def test_no_event_has_a_float_field():
    assert {"job", "registry", "qualification"} <= STREAM_KINDS.keys()
    for name, event in EVENT_TYPES.items():
        assert "number" not in set(
            iterate_schema_types(event.model_json_schema(mode="serialization"))
        ), name


@pytest.mark.parametrize(
    "text", ["0.5", "0.50", "1/2", "2 / 4", ".5", "5e-1", "+0.5", " 0.5 ", Fraction(1, 2)]
)
def test_a_number_is_parsed_exactly(text):
    assert parse_rational(text) == Fraction(1, 2)


@pytest.mark.parametrize(
    "text", ["1,5", "1e999999999", "9" * 401, "1/0", "nan", "inf", "0x10", "", "1.2.3", True]
)
def test_an_invalid_number_is_rejected(text):
    with pytest.raises(ValueError, match=r"number|exponent|denominator"):
        parse_rational(text)


def test_parsing_one_digit_does_not_corrupt_the_bytes_cache():
    assert [parse_rational(str(digit)) for digit in range(10)] == list(range(10))
    assert bytes([0])[0] == 0


@pytest.mark.parametrize("text", ["1e6", "1_000_000", "1000000.0", 1_000_000])
def test_a_count_accepts_any_exact_notation(text):
    assert TypeAdapter(Count).validate_python(text) == 1_000_000


@given(st.fractions(min_value=0, max_value=10**6), st.integers(0, 8))
def test_display_rounds_upward_by_less_than_one_unit(amount, scale):
    assert 0 <= Fraction(format_amount(amount, scale)) - amount < Fraction(1, 10**scale)


@pytest.mark.parametrize(
    "text", ["https://x.example", "/etc/passwd", "a/../b", "C:/x", "a b", "", "sk-" + "a" * 30]
)
def test_an_id_is_never_a_url_a_path_or_a_secret(text):
    with pytest.raises(ValueError, match="an id"):
        validate_public_id(text)


def test_instants_are_converted_to_utc_and_require_a_time_zone():
    parse = TypeAdapter(Instant).validate_python
    assert (
        parse("2027-01-02")
        == parse("2027-01-02T02:00:00+02:00")
        == datetime(2027, 1, 2, tzinfo=UTC)
    )
    with pytest.raises(ValidationError, match="no zone"):
        parse("2027-01-02T12:00:00")


@given(st.integers(1, 10**8))
def test_a_duration_round_trips(seconds):
    assert parse_duration(format_duration(timedelta(seconds=seconds))).total_seconds() == seconds


def test_a_duration_requires_a_unit_and_a_valid_range():
    assert parse_duration("1 Hour 30min") == timedelta(minutes=90)
    for text in ("90", "1 fortnight", "0s", "9999999999d"):
        with pytest.raises(ValueError, match="duration"):
            parse_duration(text)
