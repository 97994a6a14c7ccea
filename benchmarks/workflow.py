"""One job through its workflow, compared with a minimal Temporal workflow."""

import secrets
import statistics
import time
from collections.abc import Awaitable, Callable
from datetime import timedelta
from functools import partial

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from placet.adapters.stack.services import start_stack
from placet.client import AsyncClient, Category, JobRequest, Status

from .bench import Bench, run_instant_provider
from .load import generate_prompts
from .measuring import Row, measure_interleaved

JOBS_PER_ROUND = 30


@activity.defn
async def echo(number: int) -> int:
    return number


@workflow.defn
class BareWorkflow:
    @workflow.run
    async def run(self, number: int) -> int:
        return await workflow.execute_activity(
            echo, number, start_to_close_timeout=timedelta(seconds=10)
        )


async def measure(bench: Bench) -> list[Row]:
    texts = generate_prompts()
    async with (
        run_instant_provider(bench) as provider,
        bench.run_placet("workflow", provider) as settings,
        AsyncClient(home=settings.home) as placet,
    ):
        temporal = await Client.connect((await start_stack(settings)).temporal_address)

        async def run_job() -> None:
            result = await placet.run(JobRequest(prompt=next(texts), category=Category.MECHANICAL))
            if result.status is not Status.COMPLETED:
                raise RuntimeError(f"a job was {result.status}")

        async def run_bare_workflow() -> None:
            await temporal.execute_workflow(
                BareWorkflow.run, 1, id=secrets.token_hex(8), task_queue="bare"
            )

        runner = UnsandboxedWorkflowRunner()
        async with Worker(
            temporal,
            task_queue="bare",
            workflows=[BareWorkflow],
            activities=[echo],
            workflow_runner=runner,
        ):
            count = max(5, bench.scale_count(JOBS_PER_ROUND))
            contenders = {
                "job": partial(_measure_median_ms, run_job, count),
                "bare": partial(_measure_median_ms, run_bare_workflow, count),
            }
            await measure_interleaved(1, contenders)
            times = await measure_interleaved(bench.rounds, contenders)
    workload = "One job through its workflow, from the client"
    return [Row(workload, "ms", times["job"], "a bare workflow", times["bare"], must=2, aim=1.25)]


async def _measure_median_ms(operation: Callable[[], Awaitable[None]], count: int) -> float:
    times: list[float] = []
    for _ in range(count):
        started = time.perf_counter()
        await operation()
        times.append(time.perf_counter() - started)
    return statistics.median(times) * 1000
