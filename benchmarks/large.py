"""A ledger of a million events: the cost of writing it, auditing it and querying it."""

import hashlib
import statistics
import time
from collections.abc import Mapping
from functools import partial

import httpx
import orjson

from placet.adapters.config.settings import Settings
from placet.adapters.ledger.ledger import Ledger
from placet.adapters.stack.services import start_stack
from placet.client import AsyncClient

from .bench import PLACET, Bench, run_instant_provider, time_command_s
from .endpoint import CLIENTS, create_placet_target
from .measuring import Row, measure_interleaved

EVENTS = 1_000_000
EVENTS_PER_JOB = 7
MAX_ROUNDS = 3

_PATHS = (
    "/api/status",
    "/api/jobs",
    "/api/jobs?status=failed",
    "/api/jobs/{job}",
    "/api/jobs/{job}/explanation",
    "/api/jobs/{job}/receipt",
    "/api/approvals",
    "/api/batches",
    "/api/consents",
    "/api/spend",
    "/api/events",
    "/api/hosts",
    "/api/fleet/matrix",
    "/api/checkpoint",
    "/console/approvals",
    "/console/jobs",
    "/console/jobs/{job}",
    "/console/fleet",
    "/console/spend",
    "/console/ledger",
)


async def measure(bench: Bench) -> list[Row]:
    events = bench.scale_count(EVENTS)
    async with (
        run_instant_provider(bench) as provider,
        bench.run_placet("large", provider) as settings,
        AsyncClient(home=settings.home) as client,
    ):
        target = await create_placet_target(settings)
        job_rates = [await target.measure_rate(CLIENTS, 1)]
        small_times = await time_pages_ms(client)
        while (event_count := (await client.service.status()).events) < events:
            remaining_s = (events - event_count) / EVENTS_PER_JOB / job_rates[-1]
            job_rates.append(await target.measure_rate(CLIENTS, min(10, remaining_s + 0.1)))
        large_times = await time_pages_ms(client)

        async def measure_audit_rate(command: str) -> float:
            return event_count / await time_command_s(
                PLACET, "audit", command, PLACET_HOME=str(settings.home)
            )

        contenders = {
            "verify": partial(measure_audit_rate, "verify"),
            "read": partial(_measure_read_rate, settings, event_count),
        }
        rates = await measure_interleaved(min(bench.rounds, MAX_ROUNDS), contenders)
        replay_rates = [await measure_audit_rate("replay") / EVENTS_PER_JOB]
    workload, baseline = (
        f"audit verify of {event_count:,} events",
        "reading, parsing and hashing them",
    )
    return [
        Row(workload, "/s", rates["verify"], baseline, rates["read"], must=1 / 3, aim=2 / 3),
        Row(
            "audit replay, in jobs",
            "/s",
            replay_rates,
            "the endpoint making them",
            job_rates,
            must=3,
            aim=10,
        ),
        *build_growth_rows(f"at {event_count:,} events", large_times, small_times),
    ]


async def _measure_read_rate(settings: Settings, event_count: int) -> float:
    ledger = await Ledger.open((await start_stack(settings)).database_url)
    started = time.perf_counter()
    async for page in ledger.iter_pages(0, event_count):
        for _, body in page:
            orjson.loads(body)
            hashlib.sha256(body).digest()
    seconds = time.perf_counter() - started
    await ledger.close()
    return event_count / seconds


async def time_pages_ms(client: AsyncClient) -> dict[str, list[float]]:
    """Return latency samples in milliseconds for each API listing and console page."""
    job = (await client.jobs.list(limit=1)).items[0].id
    key = client.http.headers["Authorization"].removeprefix("Bearer ")
    times: dict[str, list[float]] = {}
    async with httpx.AsyncClient(base_url=client.url, trust_env=False, timeout=120) as browser:
        await browser.post("/console/sign-in", data={"key": key}, headers={"Origin": client.url})
        for path in _PATHS:
            http = client.http if path.startswith("/api/") else browser
            times[path] = []
            for _ in range(6):
                started = time.perf_counter()
                (await http.get(path.format(job=job))).raise_for_status()
                times[path].append((time.perf_counter() - started) * 1000)
            del times[path][0]  # the first request compiles the templates
    return times


def build_growth_rows(
    condition: str, large_times: Mapping[str, list[float]], small_times: Mapping[str, list[float]]
) -> list[Row]:
    """Return rows for the three paths that are slowest on the large input."""
    slowest = sorted(large_times, key=lambda path: -statistics.median(large_times[path]))[:3]
    return [
        Row(
            f"GET {path} {condition}",
            "ms",
            large_times[path],
            "on a small ledger",
            small_times[path],
        )
        for path in slowest
    ]
