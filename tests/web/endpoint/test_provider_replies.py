"""How a provider's raw response determines the completion and the charge."""

import json

import httpx

from placet.adapters.schemas import evaluator
from placet.domain.core.rational import Fraction
from support.providers import FakeOpenAIProvider, Respond, RespondRaw
from support.server import make_job_request

TOKEN_COUNTS = {"prompt_tokens": 100, "completion_tokens": 64}


def build_response(content, finish_reason, **usage):
    choice = {"message": {"content": content}, "finish_reason": finish_reason}
    return RespondRaw(json.dumps({"choices": [choice], "usage": TOKEN_COUNTS | usage}).encode())


async def post_completion(placet, **parameters):
    body = {"model": "placet/mechanical", "messages": [{"role": "user", "content": "Hi"}]}
    async with httpx.AsyncClient(trust_env=False, timeout=60) as client:
        return await client.post(
            f"{placet.url}/v1/chat/completions",
            json=body | parameters,
            headers={"Authorization": f"Bearer {placet.key}"},
        )


async def test_a_completion_with_an_unknown_finish_reason_is_delivered(placet, acme):
    await placet.consent("acme")
    acme.enqueue_steps(build_response("Hello.", "eos_token"))
    response = await post_completion(placet)
    assert response.status_code == 200
    assert response.json()["choices"][0]["message"]["content"] == "Hello."


async def test_the_callers_store_false_reaches_the_provider(placet, acme):
    await placet.consent("acme")
    assert (await post_completion(placet, store=False)).status_code == 200
    assert acme.requests[-1].json["store"] is False


async def test_an_error_in_a_200_is_a_failure_with_no_charge(placet, acme):
    await placet.consent("acme")
    acme.enqueue_steps(RespondRaw(b'{"error": {"code": 400, "message": "No."}}'))
    view = await placet.client.run(make_job_request())
    assert (view.status, view.reason, view.cost.exact) == ("failed", "http-400", 0)


async def test_a_reported_cost_is_the_charge(placet, acme):
    await placet.consent("acme")
    acme.enqueue_steps(build_response("Hello.", "stop", cost=0.00014))
    view = await placet.client.run(make_job_request())
    assert (view.cost.exact, view.attempts[0].basis) == (Fraction(14, 100_000), "exact")


async def test_output_spent_on_reasoning_fails_and_names_the_cap(placet, acme):
    await placet.consent("acme")
    acme.enqueue_steps(build_response(None, "length"))
    view = await placet.client.run(make_job_request(max_output_tokens=64))
    assert (view.status, view.reason) == ("failed", "output-cut-short")
    assert "max_output_tokens after 64 tokens" in view.detail


async def test_output_spent_on_reasoning_follows_the_fallback(placet):
    async with FakeOpenAIProvider(answer="Paris") as provider:
        providers = {"first": provider.config(), "second": provider.config()}
        order = ["lower-failure-probability", "lower-expected-money"]
        placet.configure(providers=providers, routing={"order": order})
        await placet.consent(*providers)
        provider.enqueue_steps(build_response("<think>The capital", "length"))
        view = await placet.client.run(make_job_request(max_output_tokens=64))
    assert (view.output, [attempt.node for attempt in view.attempts]) == (
        "Paris",
        ["primary", "fallback"],
    )


async def test_a_slow_pattern_fails_its_job_at_the_timeout(placet, acme, monkeypatch):
    monkeypatch.setattr(evaluator, "SCHEMA_TIMEOUT_S", 1)
    await placet.consent("acme")
    acme.enqueue_steps(Respond(json.dumps("a" * 200_000)))
    view = await placet.client.run(make_job_request(json_schema={"pattern": "(?=.*x)a"}))
    assert (view.status, view.reason) == ("failed", "schema-unusable")
