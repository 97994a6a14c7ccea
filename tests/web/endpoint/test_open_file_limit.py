"""Under a low open-file limit, every stream gets a completion or a 429."""

import asyncio
from collections import Counter

import aiohttp

from placet.client import AsyncClient, ConsentRequest
from placet.domain.core.home_files import ADMIN_KEY_FILE
from support.endpoint import MODEL
from support.processes import PLACET_COMMAND, build_environment, run_server_process
from support.providers import Respond
from support.server import write_configuration
from support.stack import wait_until
from support.unreliable_provider import UnreliableProvider

FILE_LIMIT = 400
STREAM_COUNT = 230  # two descriptors for each would exceed the limit


async def test_streams_beyond_the_file_limit_get_429(tmp_path, database, stack):
    release, statuses = asyncio.Event(), Counter()
    program = ("sh", "-c", f'ulimit -n {FILE_LIMIT} && exec "$@"', "sh", *PLACET_COMMAND)
    body = {"model": MODEL, "stream": True, "messages": [{"role": "user", "content": "Hi"}]}
    async with UnreliableProvider(lambda _: Respond("Done.", after=release)) as acme:
        write_configuration(tmp_path, {"providers": {"acme": acme.config()}})
        async with (
            run_server_process(tmp_path, build_environment(tmp_path, database, stack), program),
            AsyncClient(home=tmp_path) as client,
            aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http,
        ):
            terms = ConsentRequest(providers=["acme"], sensitivities=["restricted"], valid_for="1h")
            await client.consents.grant(await client.consents.draft(terms))
            key = (tmp_path / ADMIN_KEY_FILE).read_text().strip()
            url, headers = f"{client.url}/v1/chat/completions", {"Authorization": f"Bearer {key}"}

            async def request_stream():
                try:
                    async with http.post(url, json=body, headers=headers) as response:
                        await response.read()
                    statuses[response.status] += 1
                except aiohttp.ClientError as error:
                    statuses[type(error).__name__] += 1

            streams = asyncio.gather(*(request_stream() for _ in range(STREAM_COUNT)))
            try:
                await wait_until(lambda: acme.count + statuses.total() >= STREAM_COUNT)
            finally:
                release.set()
            await streams
    assert statuses == {200: acme.count, 429: STREAM_COUNT - acme.count}
    assert "Too many open files" not in (tmp_path / "server.log").read_text()
