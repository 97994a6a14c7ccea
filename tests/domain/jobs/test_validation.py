"""Validation of a completion, and parsing of a reviewer's verdict."""

import pytest

from placet.domain.core.inference import Completion, ToolCall, Usage
from placet.domain.errors import BadInput
from placet.domain.jobs.content import JobRequest
from placet.domain.jobs.validation import check_schemas, evaluate_completion, evaluate_review


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("ACCEPT", None),
        ("**Accepted.** It is right.", None),
        ("Reject: it is wrong.", "review-rejected"),
        ("ACCEPT or REJECT", "review-unclear"),
        ("Acceptable? No. REJECT", "review-unclear"),
        ("", "review-unclear"),
        ("<think>I could reject it.</think>\nACCEPT", None),
        ("```text\nACCEPT\n```", None),
        ("<think>I could accept it.</think>REJECT", "review-rejected"),
        ("<think>Accept", "review-unclear"),
        ("REJECT. The draft says </think> ACCEPT", "review-rejected"),
        ("<think>The draft says </think> ACCEPT, oddly.</think>REJECT", "review-unclear"),
    ],
)
def test_only_an_unambiguous_accept_passes_a_review(text, code):
    assert evaluate_review(Completion(text=text)).code == code


@pytest.mark.parametrize(
    ("schema", "text", "code"),
    [
        ({"multipleOf": 0.5}, "1.5", None),
        ({"multipleOf": 0.01}, "19.99", None),
        ({"maximum": 1e308}, "1e999", "schema-mismatch"),
        ({"pattern": r"^[\p{L}\p{N} ]+$"}, '"Zoë 7"', None),
        ({"pattern": r"^[\p{L}\p{N} ]+$"}, '"Zoë!"', "schema-mismatch"),
        ({"pattern": r"^\d$"}, '"\\u0663"', "schema-mismatch"),
        ({"pattern": r"^(?!-)\w+\Z"}, '"a"', None),
        ({"items": [{"type": "string"}], "additionalItems": False}, '["a"]', None),
        ({"items": [{"type": "string"}], "additionalItems": False}, '["a", 1]', "schema-mismatch"),
        ({"$schema": "urn:example:custom", "type": "string"}, "1", "schema-mismatch"),
        ({"format": "date"}, '"2027-02-28"', None),
        ({"format": "date"}, '"2027-02-30"', "schema-mismatch"),
        ({"format": "int32"}, '"a"', None),
        ({}, "[" * 200 + "]" * 200, "schema-mismatch"),
        ({}, "NaN", "not-json"),
        ({"$ref": "urn:example:absent"}, "1", "schema-unusable"),
    ],
)
def test_output_is_validated_against_its_schema(schema, text, code):
    content = JobRequest(prompt="A number.", json_schema=schema).content()
    assert evaluate_completion(content, Completion(text=text)).code == code


@pytest.mark.parametrize(
    ("calls", "code"),
    [
        ([("find", '{"id": 1}')], None),
        ([("find", "{}")], "tool-arguments-invalid"),
        ([("delete", '{"id": 1}')], "tool-call-unwanted"),
        ([], "tool-call-missing"),
    ],
)
def test_tool_call_must_match_an_offered_tool(calls, code):
    chat = {
        "messages": [{"role": "user", "content": "Find it."}],
        "tools": [{"name": "find", "parameters": {"required": ["id"]}}],
        "tool_choice": "required",
    }
    tool_calls = [ToolCall(id="1", name=name, arguments=arguments) for name, arguments in calls]
    assert (
        evaluate_completion(JobRequest(chat=chat).content(), Completion(tool_calls=tool_calls)).code
        == code
    )


def build_tool_content(parameters):
    tools = [{"name": "find", "parameters": parameters}]
    chat = {"messages": [{"role": "user", "content": "Find it."}], "tools": tools}
    return JobRequest(chat=chat).content()


WRAPPERS = ["<think>spam or {{}}?</think>\n\n{}", "```json\n{}\n```", "Hm.\n</think>\n~~~\n{}\n~~~"]


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize(
    ("options", "expected"),
    [({"choices": ["spam", "Ham"]}, "Ham"), ({"json_schema": {"required": ["a"]}}, '{"a": 1.10}')],
)
def test_delivered_output_is_the_extracted_text(wrapper, options, expected):
    content = JobRequest(prompt="Which?", **options).content()
    result = evaluate_completion(content, Completion(text=wrapper.format(expected.lower())))
    assert (result.outcome, result.completion.text) == ("success", expected)


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_tool_arguments_are_extracted(wrapper):
    call = ToolCall(id="1", name="find", arguments=wrapper.format('{"id": 1}'))
    result = evaluate_completion(
        build_tool_content({"required": ["id"]}), Completion(tool_calls=[call])
    )
    assert (result.code, result.completion.tool_calls[0].arguments) == (None, '{"id": 1}')


@pytest.mark.parametrize("text", ["<think>spam</think>", "<think>spam", "Not:\n```\nspam\n```"])
def test_a_choice_that_is_only_mentioned_is_rejected(text):
    content = JobRequest(prompt="Which?", choices=["spam", "ham"]).content()
    assert evaluate_completion(content, Completion(text=text)).code == "not-a-choice"


def test_free_text_is_delivered_unchanged_even_at_the_token_limit():
    completion = Completion(text="<think>Hm.</think>\n```\nls", finish_reason="length")
    assert evaluate_completion(JobRequest(prompt="How?").content(), completion) == (
        "success",
        None,
        completion,
    )


@pytest.mark.parametrize("options", [{}, {"choices": ["a", "b"]}])
@pytest.mark.parametrize(
    "completion",
    [
        Completion(finish_reason="length"),
        Completion(text="<think>First,", finish_reason="length"),
        Completion(text="\n", usage=Usage(output_tokens=64)),
    ],
)
def test_output_spent_on_reasoning_is_a_failure(options, completion):
    content = JobRequest(prompt="Why?", max_output_tokens=64, **options).content()
    assert evaluate_completion(content, completion)[:2] == ("execution-failed", "output-cut-short")


def test_empty_output_below_the_token_limit_is_a_success():
    content = JobRequest(prompt="Say nothing.", max_output_tokens=64).content()
    assert evaluate_completion(content, Completion(usage=Usage(output_tokens=1))).code is None


@pytest.mark.parametrize(
    "schema", [{"pattern": r"^[\p{L}\p{N} ]+$"}, {"properties": {"a": {"items": [{}]}}}]
)
def test_a_conforming_schema_is_accepted_at_submission(schema):
    check_schemas(JobRequest(prompt="a", json_schema=schema).content())
    check_schemas(build_tool_content(schema))


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        ({"properties": {"secret": {"type": "secret"}}}, "at $.properties.*.type."),
        ({"anyOf": [{"pattern": "(secret"}]}, "at $.anyOf[0].pattern."),
        ({"$ref": "#/secret/a", "secret": {"a": {"pattern": "("}}}, "is not a JSON Schema"),
        ({"$ref": "#/$defs/secret"}, "has a $ref with no target"),
    ],
)
def test_a_schema_error_is_located_without_quoting_the_schema(schema, expected):
    with pytest.raises(BadInput) as raised:
        check_schemas(JobRequest(prompt="a", json_schema=schema).content())
    assert expected in raised.value.message
    assert "secret" not in raised.value.message


def test_a_tool_with_an_unresolved_reference_fails_only_when_called():
    content = build_tool_content({"$ref": "#/$defs/absent"})
    check_schemas(content)
    call = ToolCall(id="1", name="find", arguments="{}")
    assert (
        evaluate_completion(content, Completion(tool_calls=[call])).code == "tool-arguments-invalid"
    )
