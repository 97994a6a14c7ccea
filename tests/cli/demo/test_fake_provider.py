"""The vendors' official clients must accept the fake providers' responses."""

import anthropic
import httpx2
import openai
import pytest

from placet.cli.demo.fake_provider import DEFAULT_COMPLETION_TEXT, FakeProviderServer
from placet.domain.core.inference import ToolCall, Usage
from placet.domain.errors import Unavailable
from support.providers import FakeAnthropicProvider, FakeOpenAIProvider, Respond

CHAT_REQUEST = {"model": "m", "max_tokens": 50, "messages": [{"role": "user", "content": "hi"}]}
TOOL_CALL_STEP = Respond(
    "One moment.",
    (ToolCall(id="a", name="weather", arguments='{"city": "Oslo"}'),),
    Usage(input_tokens=3, output_tokens=5, cached_input_tokens=7),
)


def create_strict_client(client_class, url, key="key"):
    """Return a client that validates every response against its types."""
    return client_class(
        base_url=url,
        api_key=key,
        max_retries=0,
        http_client=httpx2.AsyncClient(trust_env=False),
        _strict_response_validation=True,
    )


async def test_the_openai_client_reads_the_fake_provider_which_records_requests():
    async with (
        FakeProviderServer() as server,
        create_strict_client(openai.AsyncOpenAI, server.base_url) as client,
    ):
        unstreamed = await client.chat.completions.create(**CHAT_REQUEST)
        chunks = [
            chunk
            async for chunk in await client.chat.completions.create(**CHAT_REQUEST, stream=True)
        ]
    assert unstreamed.choices[0].message.content == DEFAULT_COMPLETION_TEXT
    assert (
        "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == DEFAULT_COMPLETION_TEXT
    )
    assert not any(chunk.usage for chunk in chunks)
    assert (server.count, server.requests[0].json) == (2, CHAT_REQUEST)


@pytest.mark.parametrize(
    "invalid_fields",
    [
        {"max_tokens": None},
        {"max_tokens": "50"},
        {"max_output": 5},
        {"messages": []},
        {"tool_choice": "auto"},
        {"stream_options": {"include_usage": True}},
    ],
)
async def test_an_invalid_request_is_rejected_and_still_counted(invalid_fields):
    async with (
        FakeProviderServer() as server,
        create_strict_client(openai.AsyncOpenAI, server.base_url) as client,
    ):
        with pytest.raises(openai.BadRequestError):
            await client.chat.completions.create(**CHAT_REQUEST, extra_body=invalid_fields)
    assert server.count == 1


async def test_a_wrong_key_is_rejected():
    async with (
        FakeProviderServer(api_key="right") as server,
        create_strict_client(openai.AsyncOpenAI, server.base_url) as client,
    ):
        with pytest.raises(openai.AuthenticationError):
            await client.chat.completions.create(**CHAT_REQUEST)


async def test_a_port_conflict_error_names_the_port():
    async with FakeProviderServer() as first:
        with pytest.raises(Unavailable, match=str(first.port)):
            await FakeProviderServer(port=first.port).__aenter__()


async def test_the_openai_client_reads_scripted_tool_calls_and_usage():
    async with (
        FakeOpenAIProvider() as server,
        create_strict_client(openai.AsyncOpenAI, server.base_url) as client,
    ):
        server.enqueue_steps(TOOL_CALL_STEP, TOOL_CALL_STEP)
        chat = client.chat.completions
        unstreamed = await chat.create(**CHAT_REQUEST)
        async with chat.stream(**CHAT_REQUEST, stream_options={"include_usage": True}) as stream:
            streamed = await stream.get_final_completion()
        with pytest.raises(openai.BadRequestError):
            await chat.create(
                **CHAT_REQUEST, tools=[{"type": "function", "function": {"nam": "x"}}]
            )
    for response in (unstreamed, streamed):
        assert response.choices[0].message.tool_calls[0].function.arguments == '{"city": "Oslo"}'
        assert (response.usage.prompt_tokens, response.usage.completion_tokens) == (10, 5)


async def test_the_anthropic_client_reads_scripted_tool_calls_and_usage():
    async with (
        FakeAnthropicProvider() as server,
        create_strict_client(
            anthropic.AsyncAnthropic, server.base_url.removesuffix("/v1")
        ) as client,
    ):
        server.enqueue_steps(TOOL_CALL_STEP, TOOL_CALL_STEP)
        unstreamed = await client.messages.create(**CHAT_REQUEST)
        async with client.messages.stream(**CHAT_REQUEST) as stream:
            streamed = await stream.get_final_message()
        for invalid_fields in (
            {"temperature": 0},
            {"messages": [{"role": "tool", "content": "x"}]},
        ):
            with pytest.raises(anthropic.BadRequestError):
                await client.messages.create(**CHAT_REQUEST, extra_body=invalid_fields)
    for response in (unstreamed, streamed):
        assert (response.content[0].text, response.content[1].input) == (
            "One moment.",
            {"city": "Oslo"},
        )
        assert (response.usage.input_tokens, response.usage.output_tokens) == (3, 5)
