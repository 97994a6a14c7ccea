"""An agent serves the endpoint by the same rules, through its connection to control."""

import asyncio

from support.endpoint import (
    collect_stream_chunks,
    create_api_key,
    expect_api_error,
    list_job_statuses,
    make_openai_client,
    send_chat_request,
)
from support.fleet import LocalFleet
from support.providers import Hang
from support.stack import wait_until


async def test_an_agent_waits_streams_cancels_and_checks_keys(placet, acme, tmp_path):
    async with LocalFleet(placet, tmp_path) as fleet:
        agent = await fleet.add_in_process_agent()
        async with make_openai_client(agent, await create_api_key(placet, "app")) as client:
            approval_error = (await expect_api_error(send_chat_request(client))).body
            await placet.client.approvals.approve(approval_error["approval"]["challenges"][0])
            idempotency_headers = {"Idempotency-Key": "1"}
            assert (
                await send_chat_request(client, extra_headers=idempotency_headers)
            ).id == approval_error["job"]

            await placet.consent("acme")
            assert (
                "".join(await collect_stream_chunks(await send_chat_request(client, stream=True)))
                == acme.answer
            )

            acme.enqueue_steps(Hang())
            request = asyncio.create_task(send_chat_request(client))
            await wait_until(lambda: acme.count == 3)
            request.cancel()

            async def is_settled():
                return await list_job_statuses(placet) == ["completed", "completed", "cancelled"]

            await wait_until(is_settled, timeout_s=8)

            await placet.client.keys.revoke("app")
            for headers in (idempotency_headers, {}):
                assert (
                    await expect_api_error(send_chat_request(client, extra_headers=headers))
                ).status_code == 401
    assert acme.count == 3
