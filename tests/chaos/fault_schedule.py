"""Generate the workload and the fault order from the seed, and inject one fault per round."""

import asyncio
from contextlib import suppress
from functools import partial

from chaos.observations import APPROVED, CLASSIFIED, CONSENTED, DENIED
from chaos.process_manager import KILL_TARGETS, START_TIMEOUT_S

from placet.domain.fleet.campaigns import FleetRequest
from support.qualification import make_tiny_policy, make_tiny_suite
from support.stack import wait_until

BENCHMARKED_MODEL = "on-trial"
BATCH_SHARE, MAX_BATCH_ROWS = 0.2, 50
BUDGETED_SHARE = 0.25  # of the jobs under the consent
OVERLAPPING_KILL_SHARE = 0.25  # of kills, which do not wait for the previous target to restart
ROUND_DURATION_S = 2
MAX_PENDING_TASKS = 200
IDLE_TIMEOUT_S = 300

_AUTHORITY_WEIGHTS = {CONSENTED: 50, APPROVED: 25, CLASSIFIED: 20, DENIED: 5}


def generate_workload(rng, job_count, clients, budgeted_clients):
    """Return the shuffled client operations, and the number of jobs that use the budgeted key."""
    row_count = round(job_count * BATCH_SHARE)
    batch_size = max(1, min(MAX_BATCH_ROWS, row_count // 2))
    workload, budgeted_job_count = [], 0
    for index, first_row in enumerate(range(0, row_count, batch_size)):
        numbers = range(first_row, min(first_row + batch_size, row_count))
        authority = (APPROVED, APPROVED, CONSENTED, CLASSIFIED, CLASSIFIED)[index % 5]
        workload.append(partial(clients[index % 2].run_batch, authority, numbers))
    for number in range(row_count, job_count):
        [authority] = rng.choices(list(_AUTHORITY_WEIGHTS), list(_AUTHORITY_WEIGHTS.values()))
        is_budgeted = authority == CONSENTED and rng.random() < BUDGETED_SHARE
        budgeted_job_count += is_budgeted
        client = rng.choice(budgeted_clients if is_budgeted else clients)
        chat = partial(client.complete_chat, stream=rng.random() < 0.5)
        workload.append(partial(rng.choice([client.run_job, chat]), authority, number))
    rng.shuffle(workload)
    return workload, budgeted_job_count


def make_fleet_request(model, category, **benchmark):
    suite = make_tiny_suite(category)
    policy = make_tiny_policy(suite, recall_tokens=4096, **benchmark)
    return FleetRequest(models=[model], hosts=["all"], suite=suite, policy=policy)


class FaultSchedule:
    def __init__(self, cluster, injector, admin, evidence, rng):
        self._injector = injector
        self._cluster = cluster
        self._admin = admin
        self._evidence = evidence
        self._rng = rng
        self._pending_tasks = set()
        self._qualification_task = None

    async def run(self, workload, kill_count, faults, on_fault):
        """Run `workload` under kills and `faults`, until every operation ends or times out."""
        rng = self._rng
        targets = [KILL_TARGETS[index % len(KILL_TARGETS)] for index in range(kill_count)]
        targets += faults
        rng.shuffle(targets)
        targets.insert(rng.randint(len(targets) // 3, 2 * len(targets) // 3), "temporal-state")
        try:
            for index, target in enumerate(targets):
                is_kill = target not in faults
                if rng.random() > OVERLAPPING_KILL_SHARE or not is_kill:
                    await self._wait_for_recovery()
                if not is_kill:
                    await self._injector.wait_until_ready(f"before {target}")
                self._ensure_qualification_running()
                round_operations = workload[index :: len(targets)]
                for operation in round_operations:
                    self._spawn_task(operation, delay_s=rng.uniform(0, ROUND_DURATION_S))
                if is_kill:
                    await asyncio.sleep(rng.uniform(0.1, 1) * ROUND_DURATION_S)
                    await self._kill_target(target)
                else:
                    await self._injector.inject_fault(target)
                on_fault(index, target, len(self._pending_tasks))
            await self._wait_until_idle()
        finally:
            for task in self._pending_tasks:
                task.cancel()
            await asyncio.gather(*self._pending_tasks, return_exceptions=True)

    async def _wait_for_recovery(self):
        await wait_until(self._cluster.is_running, START_TIMEOUT_S)
        await asyncio.wait_for(self._admin.call_api("GET", "/api/events?limit=1"), START_TIMEOUT_S)
        with suppress(AssertionError):  # `_wait_until_idle` reports tasks that never finish
            await wait_until(lambda: len(self._pending_tasks) < MAX_PENDING_TASKS, 30)

    async def _kill_target(self, target):
        if target == "temporal-state":
            await self._cluster.delete_temporal_state()
        else:
            with_children = target == "postgres" and self._rng.random() < 0.5
            await self._cluster.kill(target, with_children=with_children)
        self._evidence.kills[target] += 1

    def _ensure_qualification_running(self):
        if self._qualification_task is None or self._qualification_task.done():
            request = make_fleet_request(
                BENCHMARKED_MODEL, "security", iterations=10, cold_starts=5
            )
            self._qualification_task = self._spawn_task(
                partial(self._admin.run_campaign, request), delay_s=0
            )

    def _spawn_task(self, operation, delay_s):
        async def run_operation():
            await asyncio.sleep(delay_s)
            try:
                await operation()
            except Exception as error:
                self._evidence.client_errors.append(
                    f"{task.get_name()}: {type(error).__name__} {error}"
                )

        name = f"{operation.func.__name__}{str(operation.args)[:40]}"
        task = asyncio.create_task(run_operation(), name=name)
        self._pending_tasks.add(task)
        task.add_done_callback(self._pending_tasks.discard)
        return task

    async def _wait_until_idle(self):
        """Wait for every task and every running job, including jobs whose id no client received."""
        with suppress(TimeoutError):
            async with asyncio.timeout(IDLE_TIMEOUT_S):
                list_running_jobs = partial(
                    self._admin.call_api, "GET", "/api/jobs?status=running&limit=1"
                )
                while self._pending_tasks or (await list_running_jobs())["items"]:  # noqa: ASYNC110
                    await asyncio.sleep(1)
        self._evidence.client_errors += [
            f"{task.get_name()} timed out" for task in self._pending_tasks
        ]
