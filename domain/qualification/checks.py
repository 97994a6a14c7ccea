"""Checks of a model's output against a task's expected result.

`VALIDATOR` is bound into every qualification, so a new value makes all admissions stale. Change it
when the earlier results of an admitted model could no longer be trusted.
"""

import json
import math
import re
from collections.abc import Sequence
from typing import Any, cast

import orjson

from ..core.answers import extract_answer, strip_reasoning
from ..core.inference import ToolCall
from ..core.json_schemas import SchemaEvaluator, evaluate_schema
from .suite import (
    CodeCorrectness,
    ExpectedCall,
    InstructionAdherence,
    Leniency,
    StructuredOutput,
    ToolUse,
)

VALIDATOR = "placet-validator/1"

# The first line that the test program prints. If it is missing, the sandbox failed, not the model.
TESTS_STARTED = b"started\n"

_NOT_JSON = object()

# The program receives the arguments and prints the results. The expected values stay outside the
# sandbox, so the model's code can print them only by computing them.
_TEST_PROGRAM = """\
import json, os

def main(source, function, calls):
    report = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    print("started", file=report, flush=True)
    module = {"__name__": "answer"}
    exec(source, module)
    results = []
    for arguments in calls:
        try:
            results.append({"returns": module[function](*arguments)})
        except Exception as error:
            results.append({"raises": [kind.__name__ for kind in type(error).__mro__]})
    print(json.dumps(results), file=report, flush=True)

"""


def is_json_equal(left: object, right: object) -> bool:
    """Compare two values with JSON semantics: `true` is not 1, and 2.0 equals 2."""
    if isinstance(left, dict) and isinstance(right, dict):
        left_dict, right_dict = cast(dict[str, object], left), cast(dict[str, object], right)
        return left_dict.keys() == right_dict.keys() and all(
            is_json_equal(left_dict[key], right_dict[key]) for key in left_dict
        )
    if isinstance(left, list) and isinstance(right, list):
        first, second = cast(list[object], left), cast(list[object], right)
        return len(first) == len(second) and all(map(is_json_equal, first, second, strict=False))
    if isinstance(left, bool) or isinstance(right, bool):
        return left is right
    if isinstance(left, float) and isinstance(right, int | float):
        return math.isclose(left, right, rel_tol=1e-12)
    return left == right


def _parse_json(text: str | bytes) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return _NOT_JSON


def _get_key(value: Any, key: str) -> Any:
    return cast(dict[str, Any], value).get(key, _NOT_JSON) if type(value) is dict else _NOT_JSON


def _extract_json(output: str) -> Any:
    return _parse_json(extract_answer(output).json_text or "")


def is_expected_json(
    expected: StructuredOutput, text: str, evaluate: SchemaEvaluator = evaluate_schema
) -> bool:
    """Return whether the JSON in `text` matches `expected`.

    Raises `ValueError` if the task's schema is unusable, which is not the model's failure.
    """
    json_text = extract_answer(text).json_text
    if json_text is None:
        return False
    failure = evaluate(json.dumps(expected.json_schema), json_text)
    if failure and failure.kind != "mismatch":
        raise ValueError(f"the task's json_schema is unusable: {failure.kind}")
    value = _parse_json(json_text)
    return (
        failure is None
        and (expected.equals is None or is_json_equal(value, expected.equals))
        and all(
            is_json_equal(_get_key(value, key), item) for key, item in expected.includes.items()
        )
    )


def has_expected_tool_calls(expected: ToolUse, calls: Sequence[ToolCall]) -> bool:
    def matches_call(call: ToolCall, expected_call: ExpectedCall) -> bool:
        return call.name == expected_call.name and is_json_equal(
            _extract_json(call.arguments), expected_call.arguments
        )

    unmatched = list(calls)
    for expected_call in expected.calls:
        match = next((call for call in unmatched if matches_call(call, expected_call)), None)
        if match is None:
            return False
        unmatched.remove(match)
    return not unmatched


def follows_instructions(expected: InstructionAdherence, text: str) -> bool:
    ignores_case = Leniency.CASE in expected.ignore

    def fold_case(part: str) -> str:
        return part.casefold() if ignores_case else part

    text = strip_reasoning(text)
    output = _normalize(text, expected.ignore)
    flags = re.DOTALL | (re.IGNORECASE if ignores_case else 0)
    return (
        (
            not expected.equals
            or fold_case(output) == fold_case(_normalize(expected.equals, expected.ignore))
        )
        and all(fold_case(part) in fold_case(text) for part in expected.contains)
        and not any(fold_case(part) in fold_case(text) for part in expected.excludes)
        and (not expected.matches or re.fullmatch(expected.matches, output, flags) is not None)
        and (not expected.max_words or len(output.split()) <= expected.max_words)
    )


def _normalize(text: str, ignore: Sequence[Leniency]) -> str:
    if Leniency.CODE_FENCE in ignore:
        text = extract_answer(text).unfenced_text
    text = "\n".join(line.rstrip() for line in text.strip().splitlines())
    return text.removesuffix(".") if Leniency.FINAL_STOP in ignore else text


def build_hidden_test_program(expected: CodeCorrectness, text: str) -> str:
    """Return a program that calls the function defined in `text`. Run it only in the sandbox."""
    definition_pattern = re.compile(rf"^def {expected.function}\b", re.MULTILINE)
    answer = extract_answer(text)
    blocks = [block for block in answer.code_blocks if definition_pattern.search(block)]
    calls = [test.arguments for test in expected.tests]
    inputs = json.dumps([blocks[-1] if blocks else answer.text, expected.function, calls])
    return f"{_TEST_PROGRAM}main(*json.loads({inputs!r}))\n"


def passes_hidden_tests(expected: CodeCorrectness, stdout: bytes) -> bool:
    results = _parse_json(stdout.removeprefix(TESTS_STARTED))
    if type(results) is not list or len(cast(list[Any], results)) != len(expected.tests):
        return False
    for test, result in zip(expected.tests, cast(list[Any], results), strict=True):
        if test.raises is None:
            if not is_json_equal(_get_key(result, "returns"), test.returns):
                return False
        elif type(raised := _get_key(result, "raises")) is not list or test.raises not in raised:
            return False
    return True
