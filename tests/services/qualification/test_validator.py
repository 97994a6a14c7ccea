import pytest

from placet.domain.core.inference import Completion
from placet.domain.qualification.checks import build_hidden_test_program
from placet.domain.qualification.suite import Task
from placet.services.qualification import validator
from placet.services.qualification.validator import validate_completion

TASK = Task(
    id="square",
    category="implementation",
    prompt="Write square(n).",
    code_correctness={
        "function": "square",
        "tests": [
            {"arguments": [3], "returns": 9},
            {"arguments": [1234], "returns": 1522756},
            {"arguments": ["x"], "raises": "TypeError"},
        ],
    },
)
CORRECT_CODE = "def square(n):\n    return n * n\n"


async def validate_code(text, sandbox):
    return (await validate_completion(TASK, Completion(text=text), sandbox))["code-correctness"]


@pytest.mark.parametrize(
    "text",
    [
        CORRECT_CODE,
        f"Here you are:\n```python\n{CORRECT_CODE}```\nUse it so:\n```python\nsquare(2)\n```",
        f"{CORRECT_CODE}print(square(2), end='')\nif __name__ == '__main__':\n    square(input())",
    ],
)
async def test_correct_code_passes_with_or_without_fences_and_prints(text, sandbox):
    assert await validate_code(text, sandbox) == "passed"


@pytest.mark.parametrize(
    "text",
    [
        "",
        "I cannot do that.",
        "def square(n):\n    return 9",
        "def square(n):\n    print(n * n)",
        "def square(n):\n    return n * n if isinstance(n, int) else None",
        "print('all tests passed')\nraise SystemExit(0)",
        "import os\ndef square(n):\n    os._exit(0)",
        "class Any:\n    def __eq__(self, other): return True\ndef square(n):\n    return Any()",
        f"buffer = bytearray(2**31)\n{CORRECT_CODE}",
    ],
)
async def test_wrong_code_fails_however_it_prints_or_exits(text, sandbox):
    assert await validate_code(text, sandbox) == "failed"


async def test_code_that_times_out_fails(sandbox, monkeypatch):
    monkeypatch.setattr(validator, "CODE_TIMEOUT_MS", 300)
    assert await validate_code("def square(n):\n    while True: pass", sandbox) == "failed"


def test_expected_values_never_enter_the_sandbox():
    program = build_hidden_test_program(TASK.code_correctness, CORRECT_CODE)
    assert "1234" in program
    assert "1522756" not in program
    assert "TypeError" not in program


async def test_without_a_sandbox_code_is_not_run_and_is_unknown():
    assert await validate_code(CORRECT_CODE, None) == "unknown"


async def test_code_is_taken_from_the_answer_and_not_from_the_reasoning(sandbox):
    reasoning = "<think>\n```python\ndef square(n):\n    return 0\n```\n</think>\n"
    assert await validate_code(f"{reasoning}{CORRECT_CODE}", sandbox) == "passed"
    assert await validate_code(f"{reasoning}~~~python\n{CORRECT_CODE}~~~", sandbox) == "passed"


def build_json_check(**schema):
    return {
        "structured_output": {"json_schema": {"properties": {"b": schema}}, "includes": {"a": 1}}
    }


@pytest.mark.parametrize(
    ("check", "text", "expected"),
    [
        (build_json_check(), '<think>Hm.</think>\n```json\n{"a": 1}\n```', "passed"),
        (build_json_check(pattern=r"^\p{L}+$"), '{"a": 1, "b": "é"}', "passed"),
        (build_json_check(items=[{"type": "string"}]), '{"a": 1, "b": [1]}', "failed"),
        (build_json_check(format="date"), '{"a": 1, "b": "soon"}', "failed"),
        ({"instruction_adherence": {"equals": "yes"}}, "<think>No?</think>\nyes", "passed"),
        ({"instruction_adherence": {"contains": ["yes"]}}, "<think>yes</think>no", "failed"),
        ({"instruction_adherence": {"equals": "yes"}}, "```\nyes\n```", "failed"),
        (
            {"instruction_adherence": {"equals": "yes", "ignore": ["code-fence"]}},
            "~~~\nyes\n~~~",
            "passed",
        ),
    ],
)
async def test_checks_apply_to_the_extracted_answer(check, text, expected):
    task = Task(id="task", category="mechanical", prompt="Answer.", **check)
    results = await validate_completion(task, Completion(text=text), None)
    assert list(results.values()) == [expected]
