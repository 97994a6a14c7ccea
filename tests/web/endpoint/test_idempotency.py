"""Requests that are retried after an approval or with an idempotency key."""

import asyncio
import shlex

from click.testing import CliRunner

from placet.cli.consents import consents
from support.endpoint import (
    collect_stream_chunks,
    create_api_key,
    expect_api_error,
    list_job_statuses,
    make_openai_client,
    send_chat_request,
)
from support.providers import DropConnection, FakeOpenAIProvider, Respond
from support.server import run_in_process_server, write_configuration
from support.stack import wait_until

IDEMPOTENCY_HEADERS = {"Idempotency-Key": "order-17"}


async def approve_challenges(placet, approval_error):
    for challenge in approval_error.body["approval"]["challenges"]:
        await placet.client.approvals.approve(challenge)


async def test_an_approved_jobs_completion_is_returned_once(placet, acme, client):
    approval_error = await expect_api_error(send_chat_request(client))
    job = approval_error.body["job"]
    assert (approval_error.status_code, approval_error.code) == (403, "approval-required")
    assert f"{placet.url}/console/approvals/{job}.boundary.1" in approval_error.message
    assert (
        "placet consents grant --provider acme --sensitivity restricted" in approval_error.message
    )
    assert (await expect_api_error(send_chat_request(client, stream=True))).body["job"] == job
    assert (await list_job_statuses(placet), acme.count) == (["awaiting-approval"], 0)

    await approve_challenges(placet, approval_error)
    results = await asyncio.gather(
        send_chat_request(client), send_chat_request(client), return_exceptions=True
    )
    [response] = [item for item in results if not isinstance(item, Exception)]
    assert (response.id, response.choices[0].message.content) == (job, acme.answer)
    assert (await list_job_statuses(placet), acme.count) == (["completed", "awaiting-approval"], 1)


async def test_concurrent_identical_requests_create_one_approval(placet, acme, client):
    errors = await asyncio.gather(*(expect_api_error(send_chat_request(client)) for _ in range(8)))
    [approval] = (await placet.client.approvals.list()).items
    assert {item.body["job"] for item in errors} == {approval.job}


async def test_identical_requests_that_need_no_approval_are_separate_jobs(
    consented_provider, client
):
    responses = await asyncio.gather(*(send_chat_request(client) for _ in range(8)))
    assert len({response.id for response in responses}) == consented_provider.count == 8


async def test_a_different_key_or_request_creates_a_separate_job(placet, acme, client):
    async with make_openai_client(placet, await create_api_key(placet, "other")) as other:
        public = {"X-Placet-Sensitivity": "public"}
        requests = [
            send_chat_request(client),
            send_chat_request(other),
            send_chat_request(client, seed=1),
            send_chat_request(client, extra_headers=public),
        ]
        assert len({(await expect_api_error(item)).body["job"] for item in requests}) == 4


async def test_the_suggested_consent_covers_the_request(placet, acme, client, monkeypatch):
    placet.configure(providers={"acme": acme.config()}, placement={"cost_ceiling": "0.0001"})
    approval_error = await expect_api_error(send_chat_request(client))
    assert len(approval_error.body["approval"]["challenges"]) == 2
    monkeypatch.setenv("PLACET_URL", placet.url)
    monkeypatch.setenv("PLACET_API_KEY", placet.key)
    monkeypatch.setenv("PLACET_HOME", str(placet.home))
    arguments = shlex.split(approval_error.body["approval"]["consent"])[2:]
    granted = await asyncio.to_thread(CliRunner().invoke, consents, arguments)
    assert granted.exit_code == 0, granted.output
    assert (await send_chat_request(client)).id == approval_error.body["job"]
    assert (await send_chat_request(client)).id != approval_error.body["job"]


async def test_a_denial_is_returned_once_and_a_cancelled_job_is_not_reused(placet, acme, client):
    first = (await expect_api_error(send_chat_request(client))).body
    await placet.client.approvals.deny(first["approval"]["challenges"][0])
    denied = await expect_api_error(send_chat_request(client))
    assert (denied.code, denied.body["job"]) == ("approval-denied", first["job"])
    await placet.client.jobs.cancel((await expect_api_error(send_chat_request(client))).body["job"])
    assert (await expect_api_error(send_chat_request(client))).code == "approval-required"
    assert await list_job_statuses(placet) == ["denied", "cancelled", "awaiting-approval"]


async def test_a_retry_finds_its_job_after_a_restart(tmp_path, database, stack):
    async with FakeOpenAIProvider(answer="Kept.") as acme:
        write_configuration(tmp_path, {"providers": {"acme": acme.config()}})
        async with (
            run_in_process_server(tmp_path, database, stack) as placet,
            make_openai_client(placet) as client,
        ):
            approval_error = await expect_api_error(
                send_chat_request(client, extra_headers=IDEMPOTENCY_HEADERS)
            )
        async with (
            run_in_process_server(tmp_path, database, stack) as placet,
            make_openai_client(placet) as client,
        ):
            await approve_challenges(placet, approval_error)
            stream = await send_chat_request(client, stream=True)
            assert await collect_stream_chunks(stream) == ["Kept."]
            assert (
                await send_chat_request(client, extra_headers=IDEMPOTENCY_HEADERS)
            ).id == approval_error.body["job"]
        assert acme.count == 1


async def test_requests_with_one_idempotency_key_share_one_job(placet, consented_provider, client):
    release = asyncio.Event()
    consented_provider.enqueue_steps(Respond("Only once.", after=release))
    concurrent_requests = asyncio.gather(
        *(send_chat_request(client, extra_headers=IDEMPOTENCY_HEADERS) for _ in range(6))
    )
    await wait_until(lambda: consented_provider.count)
    release.set()
    responses = [
        *await concurrent_requests,
        await send_chat_request(client, extra_headers=IDEMPOTENCY_HEADERS),
    ]
    assert all(response == responses[0] for response in responses)
    assert (consented_provider.count, await list_job_statuses(placet)) == (1, ["completed"])

    mismatch_error = await expect_api_error(
        send_chat_request(client, "Something else.", extra_headers=IDEMPOTENCY_HEADERS)
    )
    assert (mismatch_error.status_code, mismatch_error.code) == (422, "idempotency-key-reused")
    async with make_openai_client(placet, await create_api_key(placet, "other")) as other:
        assert (await send_chat_request(other, extra_headers=IDEMPOTENCY_HEADERS)).id != responses[
            0
        ].id


async def test_an_idempotency_key_never_resends_a_call_with_an_unknown_outcome(
    consented_provider, client
):
    consented_provider.enqueue_steps(DropConnection())
    first, second = [
        await expect_api_error(send_chat_request(client, extra_headers=IDEMPOTENCY_HEADERS))
        for _ in range(2)
    ]
    assert (second.body, second.code, consented_provider.count) == (
        first.body,
        "outcome-unknown",
        1,
    )


async def test_erasing_a_job_erases_its_idempotency_records(placet, consented_provider, client):
    response = await send_chat_request(client, extra_headers=IDEMPOTENCY_HEADERS)
    store = placet.server.host.agent.content
    assert len(await store.list_label_names("")) == 1
    await placet.client.jobs.erase(response.id)
    assert await store.list_label_names("") == []
