"""The size checks agree with a JSON parser, and fail-fast validation changes no valid result."""

import json
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from placet.adapters.config.documents import parse_document
from placet.domain.core.input_limits import FAIL_FAST_LENGTH, exceeds_value_count
from placet.domain.planning.decision import PlanFile

_STRINGS = st.text('a,[]{}"\\\n', max_size=6)
_VALUES = st.recursive(
    st.none() | st.integers() | _STRINGS,
    lambda children: st.lists(children) | st.dictionaries(_STRINGS, children),
    max_leaves=20,
)


def count_values(value):
    if isinstance(value, dict):
        value = list(value.values())
    return 1 + (sum(map(count_values, value)) if isinstance(value, list) else 0)


@given(st.lists(_VALUES, min_size=1), st.sampled_from([None, 1]))
def test_the_value_count_is_exact(value, indent):
    json_text, value_count = json.dumps(value, indent=indent).encode(), count_values(value)
    assert exceeds_value_count(json_text, value_count - 1)
    assert not exceeds_value_count(json_text, value_count)


def test_a_long_file_gives_the_same_record_as_a_short_one():
    text = (Path(__file__).parents[3] / "examples" / "plan.yaml").read_text()
    short_plan = parse_document(text, PlanFile, source="a.yaml")
    assert parse_document(text + "#" * FAIL_FAST_LENGTH, PlanFile, source="a.yaml") == short_plan
