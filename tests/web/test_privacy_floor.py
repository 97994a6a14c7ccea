"""A key's category is a privacy floor, whichever category its request names."""

import pytest

from placet.domain.core.enums import Category
from support.batches import make_prompts, submit_batch, wait_for_batch_end
from support.endpoint import create_api_key, expect_api_error, make_openai_client, send_chat_request
from support.server import make_job_request

pytestmark = pytest.mark.parametrize("key_category", [Category.DATA_SENSITIVE, Category.SECURITY])


async def test_a_model_name_does_not_lower_the_floor(placet, acme, key_category):
    await placet.consent("acme")
    key = await create_api_key(placet, "records", category=key_category)
    async with make_openai_client(placet, key) as client:
        error = await expect_api_error(send_chat_request(client, model="placet/implementation"))
    assert (error.status_code, acme.count) == (403, 0)

    key = await create_api_key(placet, "ordinary", category=Category.MECHANICAL)
    async with make_openai_client(placet, key) as client:
        await send_chat_request(client, model="placet/implementation")
    assert acme.count == 1


async def test_a_job_category_or_override_does_not_lower_the_floor(placet, acme, key_category):
    await placet.consent("acme", sensitivities=["public", "restricted"])
    requests = [
        make_job_request(category="implementation"),
        make_job_request(sensitivity="public", overrides={"boundaries": ["provider-managed"]}),
    ]
    async with await placet.create_client("records", category=key_category) as client:
        for request in requests:
            assert (await client.jobs.preview(request)).status == "blocked"
            assert (await client.run(request)).status == "blocked"
    assert acme.count == 0


async def test_a_batch_category_does_not_lower_the_floor(placet, acme, key_category):
    await placet.consent("acme")
    async with await placet.create_client("records", category=key_category) as client:
        batch = await wait_for_batch_end(
            client, await submit_batch(client, make_prompts(3), category="implementation")
        )
    assert (batch.counts, acme.count) == ({"blocked": 3}, 0)


async def test_the_floor_allows_an_in_house_provider(placet, acme, key_category):
    privacy = {"boundary": "customer-controlled", "training_use": "none", "retention_days": 0}
    placet.configure(providers={"acme": acme.config(privacy=privacy)})
    await placet.consent("acme")
    async with await placet.create_client("records", category=key_category) as client:
        assert (await client.run(make_job_request(category="implementation"))).status == "completed"
