"""`placet down` drains the calls in flight, and `--now` aborts them."""

import asyncio
from contextlib import asynccontextmanager

import httpx
import openai
import pytest

from placet.client import AsyncClient, ConsentRequest
from placet.domain.core.home_files import ADMIN_KEY_FILE
from placet.domain.errors import Unavailable
from support import batches
from support.endpoint import expect_api_error, send_chat_request
from support.processes import build_environment, run_placet
from support.providers import FakeOpenAIProvider, Hang, Respond
from support.server import make_job_request, write_configuration
from support.stack import wait_until

CALL_DURATION_S = 7  # longer than the HTTP server's own shutdown timeouts


@asynccontextmanager
async def start_daemon(home, variables, provider):
    """Yield Placet's client and an OpenAI client, for a server with a consent for `provider`."""
    write_configuration(home, {"providers": {"acme": provider.config()}})
    try:
        url = (await run_placet(variables, "up", "--json")).json["url"]
        key = (home / ADMIN_KEY_FILE).read_text().strip()
        async with (
            AsyncClient(url, key) as client,
            openai.AsyncOpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0) as endpoint,
        ):
            terms = ConsentRequest(providers=["acme"], sensitivities=["restricted"], valid_for="1h")
            await client.consents.grant(await client.consents.draft(terms))
            yield client, endpoint
    finally:
        await run_placet(variables, "down", "--now")


async def test_down_stops_intake_and_waits_for_the_calls_in_flight(tmp_path, database, stack):
    variables, release = build_environment(tmp_path, database, stack), asyncio.Event()
    async with (
        FakeOpenAIProvider() as acme,
        start_daemon(tmp_path, variables, acme) as (client, endpoint),
    ):
        acme.enqueue_steps(*[Respond("Late.", after=release)] * 4)
        request = asyncio.create_task(send_chat_request(endpoint))
        submitted = await client.jobs.submit(make_job_request())
        batch = await batches.submit_batch(client, batches.make_prompts(6), concurrency=2)
        await wait_until(lambda: acme.count == 4)

        down = asyncio.create_task(run_placet(variables, "down"))

        async def is_unready():
            return (await client.http.get("/readyz")).status_code == httpx.codes.SERVICE_UNAVAILABLE

        await wait_until(is_unready)
        error = await expect_api_error(send_chat_request(endpoint))
        assert (error.status_code, error.code) == (503, "shutting-down")
        with pytest.raises(Unavailable, match="shutting down"):
            await client.jobs.submit(make_job_request())
        await asyncio.wait([down], timeout=CALL_DURATION_S)
        release.set()
        assert (await request).choices[0].message.content == "Late."
        assert "waits for 4 running job(s)" in (await down).err
        assert (down.result().status, acme.count) == (0, 4)

        await run_placet(variables, "up")
        assert (await client.jobs.show(submitted.id)).output == "Late."
        assert (await batches.wait_for_batch_end(client, batch)).counts == {"completed": 6}
        assert acme.count == 8


async def test_down_now_aborts_a_drain_and_records_a_shutdown(tmp_path, database, stack):
    variables = build_environment(tmp_path, database, stack)
    async with (
        FakeOpenAIProvider() as acme,
        start_daemon(tmp_path, variables, acme) as (client, endpoint),
    ):
        acme.enqueue_steps(Hang("so far"), Hang())
        stream = await send_chat_request(endpoint, stream=True)
        await client.jobs.submit(make_job_request())
        await wait_until(lambda: acme.count == 2)

        draining = asyncio.create_task(run_placet(variables, "down"))
        assert (await run_placet(variables, "down", "--now")).status == 0
        assert (await draining).status == 0
        with pytest.raises(openai.APIError, match=r"outcome-unknown \(shutdown\)"):
            [chunk async for chunk in stream]

        await run_placet(variables, "up")
        outcomes = [(view.status, view.reason) for view in (await client.jobs.list()).items]
        assert outcomes == [("outcome-unknown", "shutdown")] * 2
        assert acme.count == 2
