"""Command startup time, compared with importing only its essential dependencies."""

import sys
from functools import partial

from .bench import BENCHMARKS_DIRECTORY, PLACET, Bench, time_command_s
from .measuring import Row, measure_interleaved

RUNS_PER_ROUND = 4


async def measure(bench: Bench) -> list[Row]:
    commands = {
        "help": (PLACET, "--help"),
        "click": (sys.executable, "-c", "import click"),
        "plan": (PLACET, "plan", BENCHMARKS_DIRECTORY.parent / "examples/plan.yaml"),
        "both": (sys.executable, "-c", "import click; from pydantic import BaseModel"),
    }

    async def time_command_ms(*command: object) -> float:
        return await time_command_s(*command) * 1000

    contenders = {name: partial(time_command_ms, *command) for name, command in commands.items()}
    await measure_interleaved(1, contenders)
    times = await measure_interleaved(bench.rounds * RUNS_PER_ROUND, contenders)
    return [
        Row(
            "placet --help", "ms", times["help"], "importing click", times["click"], must=2, aim=1.2
        ),
        Row(
            "placet plan",
            "ms",
            times["plan"],
            "importing click and pydantic",
            times["both"],
            must=3,
            aim=2,
        ),
    ]
