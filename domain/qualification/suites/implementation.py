"""Implementation tasks: functions to write, with hidden tests from a reference solution."""

import copy
import inspect
from collections.abc import Iterable, Iterator
from random import Random
from typing import Any

from ...core.enums import Category
from ..suite import CodeCorrectness, HiddenTest, Task
from .exercises import EXERCISES, Exercise

_GENERATED_TEST_COUNT = 20


def _build_hidden_test(exercise: Exercise, arguments: tuple[Any, ...]) -> HiddenTest:
    try:
        return HiddenTest(arguments=arguments, returns=exercise.solve(*copy.deepcopy(arguments)))
    except ValueError:
        return HiddenTest(arguments=arguments, raises="ValueError")


def generate_coding_tasks(exercises: Iterable[Exercise], max_output_tokens: int) -> Iterator[Task]:
    for exercise in exercises:
        name = exercise.solve.__name__
        rng = Random(name)
        calls = [
            *exercise.edge_cases,
            *(exercise.generate_arguments(rng) for _ in range(_GENERATED_TEST_COUNT)),
        ]
        parameters = ", ".join(inspect.signature(exercise.solve).parameters)
        yield Task(
            id=f"write-{name.replace('_', '-')}",
            category=Category.IMPLEMENTATION,
            prompt=f"Write the Python function `{name}({parameters})`. {exercise.specification} "
            "Reply with the code alone.",
            max_output_tokens=max_output_tokens,
            code_correctness=CodeCorrectness(
                function=name, tests=tuple(_build_hidden_test(exercise, call) for call in calls)
            ),
        )


def generate_tasks() -> Iterator[Task]:
    return generate_coding_tasks(EXERCISES, max_output_tokens=512)
