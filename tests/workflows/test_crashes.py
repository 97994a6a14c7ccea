"""SIGKILL before and after each commit and each send."""

import asyncio
import sys
from collections import Counter
from contextlib import suppress
from fractions import Fraction

from placet.client import AsyncClient, PlacetError
from support import failpoint_server
from support.processes import build_environment, run_server_process
from support.providers import FakeOpenAIProvider
from support.server import make_job_request, write_configuration
from support.stack import wait_until

STEPS = [
    "job-submitted",
    "route-decided",
    "manifest-declared",
    "challenge-opened",
    "challenge-granted",
    "permit-issued",
    "dispatch-claimed",
    "send",
    "node-settled",
    "job-ended",
]
POINTS = [f"{side} {step}" for step in STEPS for side in ("before", "after")]
UNSENT_AND_UNKNOWN = {"after dispatch-claimed", "before send"}
UNKNOWN = UNSENT_AND_UNKNOWN | {"after send"}
PRICE = Fraction(1, 100)


async def test_a_crash_at_any_point_loses_nothing_and_sends_nothing_twice(
    tmp_path, database, stack
):
    variables = build_environment(tmp_path, database, stack)
    frozen = tmp_path / "frozen"
    frozen.mkdir()
    async with FakeOpenAIProvider() as acme:
        prices = {"currency": "USD", "valid_until": "2099-01-01"}
        prices["rates"] = {"request": {"amount": str(PRICE)}}
        budget = {"name": "exactly-enough", "period": "month", "limit": str(PRICE * 19)}
        provider = acme.config(model_settings={"prices": prices})
        write_configuration(tmp_path, {"providers": {"acme": provider}, "budgets": [budget]})

        freezing = (sys.executable, "-P", failpoint_server.__file__)
        async with (
            run_server_process(tmp_path, variables, freezing) as process,
            AsyncClient(home=tmp_path) as client,
        ):

            async def run_job(point):
                with suppress(PlacetError):
                    waiting = await client.run(make_job_request(point))
                    await client.approvals.approve(waiting.challenges[0].id)

            job_runs = asyncio.gather(*map(run_job, POINTS))
            await wait_until(lambda: {path.name for path in frozen.iterdir()} == set(POINTS), 60)
            process.kill()
            await job_runs

        async with run_server_process(tmp_path, variables), AsyncClient(home=tmp_path) as client:
            rechallenged_points = []

            async def all_settled():
                for approval in (await client.approvals.list()).items:
                    view = await client.approvals.show(approval.id)
                    rechallenged_points.extend(p for p in POINTS if p in view.leaving[0].body)
                    await client.approvals.approve(approval.id)
                jobs = (await client.jobs.list()).items
                return all(j.has_ended or j.status == "outcome-unknown" for j in jobs) and jobs

            jobs = await wait_until(all_settled, 120)
            events = await client.service.events(start=0, limit=1000)
            spending = await client.service.spend()

    sends = Counter(request.json["messages"][0]["content"] for request in acme.requests)
    assert sends == Counter(set(POINTS) - UNSENT_AND_UNKNOWN - {"before job-submitted"})
    claims = Counter(event.stream for event in events if event.type == "dispatch-claimed")
    assert claims == Counter(f"job/{job.id}" for job in jobs)
    assert Counter(job.status for job in jobs) == {
        "completed": 16,
        "outcome-unknown": len(UNKNOWN),
    }
    # Only those that crashed before their grant was recorded needed one afterwards.
    assert "before challenge-granted" in rechallenged_points
    assert set(rechallenged_points) <= set(POINTS[: POINTS.index("after challenge-granted")])
    assert (spending.total.exact, spending.budgets[0].remaining.exact) == (PRICE * 19, 0)
