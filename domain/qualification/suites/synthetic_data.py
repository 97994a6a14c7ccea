"""Synthetic data and task builders shared by the task generators."""

from collections.abc import Callable, Iterator, Sequence
from random import Random
from typing import Any

from ...core.enums import Category
from ..suite import MockTool, Task

# Returns every field of a task except its id and category, given a seeded RNG and the task's index.
# A generator's name is part of its tasks' ids, so renaming it changes the suite's fingerprint.
TaskGenerator = Callable[[Random, int], dict[str, Any]]

FIRST_NAMES = ("Amara", "Bruno", "Chen", "Dalia", "Emil", "Farah", "Goran", "Hana", "Ines", "Jonas")
LAST_NAMES = ("Okafor", "Lindqvist", "Moreau", "Tanaka", "Haddad", "Novak", "Reyes", "Walsh")
SERVICES = (
    *("auth", "billing", "catalog", "checkout", "inventory", "mailer"),
    *("orders", "pricing", "reports", "reviews", "search", "shipping"),
)

STRING_SCHEMA = {"type": "string"}
INTEGER_SCHEMA = {"type": "integer"}
STRING_ARRAY_SCHEMA = {"type": "array", "items": STRING_SCHEMA}


def generate_seeded_tasks(category: Category, counts: dict[TaskGenerator, int]) -> Iterator[Task]:
    """Yield `counts` tasks per generator, each seeded by its id so that it affects no other."""
    for generator, count in counts.items():
        for index in range(count):
            task_id = f"{generator.__name__.strip('_').replace('_', '-')}-{index + 1}"
            yield Task(id=task_id, category=category, **generator(Random(task_id), index))


def generate_person_name(rng: Random) -> str:
    return f"{rng.choice(FIRST_NAMES)} {rng.choice(LAST_NAMES)}"


def format_email(name: str) -> str:
    return f"{name.lower().replace(' ', '.')}@example.com"


def shuffle_copy(rng: Random, items: Sequence[str]) -> list[str]:
    return rng.sample(items, len(items))


def build_enum_schema(choices: Sequence[str]) -> dict[str, Any]:
    return {"type": "string", "enum": list(choices)}


def build_object_schema(**properties: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def build_mock_tool(name: str, description: str, /, **parameters: dict[str, Any]) -> MockTool:
    return MockTool(
        name=name, description=description, parameters=build_object_schema(**parameters)
    )


def build_exact_text_task(instruction: str, input_text: str, expected_text: str) -> dict[str, Any]:
    return {
        "prompt": f"{instruction} Reply with the result alone.\n\n{input_text}",
        "instruction_adherence": {"equals": expected_text, "ignore": ["code-fence"]},
    }


def build_reasoning_task(
    question: str, answer_schema: dict[str, Any], answer: object
) -> dict[str, Any]:
    """Build a task that lets the model reason before it answers. Only the answer is compared."""
    return {
        "prompt": f'{question}\n\nReply in JSON. Work it out in "analysis", in at most 150 words, '
        'then give your conclusion in "answer".',
        "max_output_tokens": 512,
        "structured_output": {
            "json_schema": build_object_schema(analysis=STRING_SCHEMA, answer=answer_schema),
            "includes": {"answer": answer},
        },
    }
