import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from placet.domain.core.answers import MAX_MARKDOWN_LINES, extract_answer


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("\n<think>a</think>\n<thinking>b</thinking> yes", "yes"),
        ("[THINK]a[/THINK]yes", "yes"),
        ("The template opened this block.</think>yes", "yes"),
        ('I would say "yes"\n</think>\nyes', "yes"),
        ("<think>```\nno\n```</think>yes", "yes"),
        ("<think>never closed", ""),
        ("<think>a</think>b</think>c", "b</think>c"),
    ],
)
def test_leading_reasoning_is_removed(output, expected):
    assert extract_answer(output).text == expected


@pytest.mark.parametrize(
    "output",
    [
        "Use <think>a</think> tags.",
        "Split on `</think>` first.",
        '{"text": "a </think> b"}',
        "Like so:\n```\na </think> b\n```",
    ],
)
def test_a_tag_inside_an_answer_is_preserved(output):
    assert extract_answer(output).text == output


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("~~~ json\r\n[1]\r\n~~~\r\n", "[1]"),
        ("```json\n[1]", "[1]"),
        ("```\n[1]\n`````", "[1]"),
        ("````\n[1]\n```", None),
        ("```\n[1]\n~~~", None),
        ("    ```\n    [1]\n    ```", "[1]"),
        ("```[1]```", "[1]"),
        ("`[1]` or `[2]`", None),
        ("Here:\n```json\n[1]\n```\nRun:\n```sh\njq .\n```", "[1]"),
        ("1. Result:\n   ```\n   [1]\n   ```", "[1]"),
        ("<answer>\n```\n[1]\n```\n</answer>", "[1]"),
        ("```\n[1]\n```\nor\n```\n[2]\n```", None),
        ("Here: [1]", None),
        ("```\nNaN\n```", None),
    ],
)
def test_json_is_found_in_one_commonmark_code_block(output, expected):
    assert extract_answer(output).json_text == expected


def test_a_longer_fence_may_contain_a_shorter_one():
    assert extract_answer("````md\n```\na\n```\n````").unfenced_text == "```\na\n```"


def test_output_over_the_line_limit_is_not_parsed_as_markdown():
    assert extract_answer("```\n1" + "\n" * MAX_MARKDOWN_LINES + "```").code_blocks == ()


FRAGMENTS = st.sampled_from(["<think>", "</think>", "```", "~~~", "\n", "é", " ", '"'])
STRINGS = st.lists(FRAGMENTS, max_size=6).map("".join)


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(
    value=STRINGS | st.lists(STRINGS, max_size=3) | st.dictionaries(STRINGS, STRINGS, max_size=2),
    indent=st.sampled_from([None, 2]),
    reasoning=st.sampled_from(["", "<think>\n{}\n```\n</think>\n", "Hm.\n</think>\n\n"]),
    fence=st.sampled_from(["", "```", "~~~~"]),
)
def test_json_survives_any_reasoning_and_fence(value, indent, reasoning, fence):
    document = json.dumps(value, indent=indent, ensure_ascii=False)
    assert extract_answer(f"{reasoning}{fence}\n{document}\n{fence}").json_text == document
