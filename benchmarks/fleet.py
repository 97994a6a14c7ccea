"""A campaign on 50 hosts whose simulated benchmark takes a minute, compared with one host."""

import time
from functools import partial

from placet.client import AsyncClient
from placet.domain.fleet.campaigns import FleetRequest

from .bench import Bench
from .measuring import Row, measure_interleaved
from .simulated_hosts import LABEL, REQUESTS_BESIDE_TASKS, simulated_hosts, simulated_terms

HOSTS = 50
REQUESTS = 30
RESPONSE_S = 2
MODEL = "model"


async def measure(bench: Bench) -> list[Row]:
    host_count = max(2, bench.scale_count(HOSTS))
    requests = max(REQUESTS_BESIDE_TASKS + 1, bench.scale_count(REQUESTS))
    suite, policy = simulated_terms(requests - REQUESTS_BESIDE_TASKS)
    async with (
        bench.run_placet("fleet") as settings,
        AsyncClient(home=settings.home) as placet,
        simulated_hosts(
            placet, bench.directory / "hosts", host_count, [MODEL], RESPONSE_S
        ) as hosts,
    ):

        async def time_campaign_s(selector: str) -> float:
            request = FleetRequest(models=(MODEL,), hosts=(selector,), suite=suite, policy=policy)
            started = time.perf_counter()
            view = await placet.fleet.qualify(request)
            while view.status == "running":
                view = await placet.fleet.show(view.id, after=view.version, wait_s=30)
            if failed := [cell for cell in view.matrix.cells if not cell.admitted]:
                raise RuntimeError(f"a host was {failed[0].state}: {failed[0].reasons}")
            return time.perf_counter() - started

        contenders = {
            "all": partial(time_campaign_s, LABEL),
            "one": partial(time_campaign_s, hosts[0]),
        }
        times = await measure_interleaved(bench.rounds, contenders)
    workload = f"{host_count} hosts whose simulated benchmark takes {requests * RESPONSE_S} s"
    return [Row(workload, "s", times["all"], "one such host", times["one"], must=1.5, aim=1.1)]
