"""A command-line batch whose rows are each routed, authorized, dispatched and settled."""

import csv
from itertools import count, islice
from pathlib import Path

from placet.adapters.config.settings import Settings

from .bench import (
    BENCHMARKS_DIRECTORY,
    PEER_PYTHON,
    PLACET,
    Bench,
    capture_output,
    create_database,
    install_peers,
    run_instant_provider,
    time_command_s,
)
from .instant_provider import ANSWER
from .load import generate_prompts
from .measuring import Row, measure_interleaved

ROWS = 10_000
MAX_ROUNDS = 3


async def measure(bench: Bench) -> list[Row]:
    install_peers()
    row_count, file_numbers = bench.scale_count(ROWS), count()
    async with (
        run_instant_provider(bench) as provider,
        bench.run_placet("batch", provider) as settings,
    ):
        database = await create_database(settings, "dbos")

        async def measure_placet() -> float:
            return await measure_batch_rate(
                settings, bench.directory / f"{next(file_numbers)}.csv", row_count
            )

        async def measure_dbos() -> float:
            output = await capture_output(
                PEER_PYTHON, BENCHMARKS_DIRECTORY / "peers/dbos_steps.py", database, row_count
            )
            return float(output.split()[-1])

        rates = await measure_interleaved(
            min(bench.rounds, MAX_ROUNDS), {"ours": measure_placet, "DBOS": measure_dbos}
        )
    workload = f"A batch of {row_count:,} jobs"
    return [Row(workload, "/s", rates["ours"], "DBOS, three steps", rates["DBOS"], must=2, aim=5)]


async def measure_batch_rate(settings: Settings, input_path: Path, row_count: int) -> float:
    """Return rows per second, from the command's start until its last result is on disk."""
    with input_path.open("w", newline="") as csv_file:
        csv.writer(csv_file).writerows(
            [["body"], *([text] for text in islice(generate_prompts(), row_count))]
        )
    output_path = input_path.with_suffix(".jsonl")
    options = ("--prompt", "Classify: {body}", "--category", "mechanical", "--out", output_path)
    seconds = await time_command_s(
        PLACET, "run", "--batch", input_path, *options, PLACET_HOME=str(settings.home)
    )
    if output_path.read_text().count(ANSWER) != row_count:
        raise RuntimeError("the batch did not complete every row")
    return row_count / seconds
