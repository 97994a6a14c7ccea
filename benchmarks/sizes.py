"""Ten times the usual size: candidates, waiting approvals, prompt length and batch rows."""

import asyncio
import json
import time

import psutil

from placet.cli.lifecycle import get_server_daemon
from placet.client import AsyncClient, Category, JobRequest, Sensitivity, Status
from placet.domain.core.home_files import CONFIGURATION_FILE

from .batch import measure_batch_rate
from .bench import PLACET, Bench, run_instant_provider, time_command_s
from .large import build_growth_rows, time_pages_ms
from .measuring import Row

CANDIDATES = 500
WAITING_JOBS = 10_000
PROMPT_BYTES = 5_000_000
BATCH_ROWS = 100_000
MEMORY_LIMIT_MB = 300
IDLE_S = 10

_SIZE_DEPENDENT_COMMANDS = (
    "approvals list",
    "approvals list --json",
    "jobs list",
    "ledger rebuild",
)


async def measure(bench: Bench) -> list[Row]:
    async with run_instant_provider(bench) as provider:
        return [
            *await _measure_memory(bench, provider),
            *await _measure_large_inputs(bench, provider),
            *await _measure_waiting_jobs(bench, provider),
        ]


async def _measure_memory(bench: Bench, provider: str) -> list[Row]:
    row_count = bench.scale_count(BATCH_ROWS)
    async with bench.run_placet("memory", provider) as settings:
        server = psutil.Process(get_server_daemon(settings).get_process_id())
        batch_task = asyncio.create_task(
            measure_batch_rate(settings, bench.directory / "rows.csv", row_count)
        )
        peak_mb = 0.0
        while not batch_task.done():
            peak_mb = max(peak_mb, server.memory_info().rss / 1e6)
            await asyncio.wait([batch_task], timeout=0.2)
        await batch_task
        await asyncio.sleep(IDLE_S / 2)
        server.cpu_percent()
        await asyncio.sleep(IDLE_S)
        idle_percent = server.cpu_percent()
    workload = f"The server's peak memory in a batch of {row_count:,}"
    return [
        Row(workload, "MB", [peak_mb], "the limit", [MEMORY_LIMIT_MB], must=1),
        Row("The server when idle", "% CPU", [idle_percent], "one core", [100]),
    ]


async def _measure_large_inputs(bench: Bench, provider: str) -> list[Row]:
    async with (
        bench.run_placet("wide", provider) as settings,
        AsyncClient(home=settings.home) as client,
    ):
        config_path = settings.home / CONFIGURATION_FILE
        configuration = json.loads(config_path.read_text())
        models = configuration["providers"]["instant"]["models"]
        models["instant"]["context_tokens"] = 10_000_000
        models["instant"]["prices"]["rates"]["input-token"]["amount"] = "0.1"
        config_path.write_text(json.dumps(configuration))

        baseline_ms = await _time_jobs_ms(client, 200)
        long_prompt_ms = await _time_jobs_ms(client, PROMPT_BYTES)
        models |= {f"model-{number}": models["instant"] for number in range(CANDIDATES - 1)}
        config_path.write_text(json.dumps(configuration))
        many_candidates_ms = await _time_jobs_ms(client, 200)
    return [
        Row(
            f"A job with a {PROMPT_BYTES / 1e6:g} MB prompt",
            "ms",
            long_prompt_ms,
            "a small one",
            baseline_ms,
        ),
        Row(
            f"A job among {CANDIDATES} candidates",
            "ms",
            many_candidates_ms,
            "with one",
            baseline_ms,
        ),
    ]


async def _time_jobs_ms(client: AsyncClient, prompt_bytes: int) -> list[float]:
    times: list[float] = []
    for _ in range(7):
        request = JobRequest(prompt="word " * (prompt_bytes // 5), category=Category.MECHANICAL)
        started = time.perf_counter()
        job = await client.run(request)
        times.append((time.perf_counter() - started) * 1000)
        if job.status is not Status.COMPLETED:
            raise RuntimeError(f"a job was {job.status}: {job.detail}")
    return times


async def _measure_waiting_jobs(bench: Bench, provider: str) -> list[Row]:
    count = bench.scale_count(WAITING_JOBS)
    # The consent covers only restricted jobs, so each of these waits for approval.
    request = JobRequest(
        prompt="Hello.", category=Category.MECHANICAL, sensitivity=Sensitivity.PUBLIC
    )
    async with (
        bench.run_placet("waiting", provider) as settings,
        AsyncClient(home=settings.home) as client,
    ):

        async def time_commands_ms() -> dict[str, list[float]]:
            home = str(settings.home)
            return {
                line: [await time_command_s(PLACET, *line.split(), PLACET_HOME=home) * 1000]
                for line in _SIZE_DEPENDENT_COMMANDS
            }

        async def submit(jobs: int) -> None:
            for _ in range(jobs):
                await client.run(request)

        await submit(10)
        small_page_ms, small_command_ms = await time_pages_ms(client), await time_commands_ms()
        await asyncio.gather(*(submit(count // 20) for _ in range(20)))
        large_page_ms, large_command_ms = await time_pages_ms(client), await time_commands_ms()
    condition = f"with {count:,} waiting"
    return [
        *(
            Row(
                f"placet {line} {condition}",
                "ms",
                large_command_ms[line],
                "with 10",
                small_command_ms[line],
            )
            for line in _SIZE_DEPENDENT_COMMANDS
        ),
        *build_growth_rows(condition, large_page_ms, small_page_ms),
    ]
