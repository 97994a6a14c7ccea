"""The OpenAI-compatible endpoint, compared with two gateways that store nothing."""

import json
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager
from functools import partial
from urllib.parse import urlsplit

from placet.adapters.config.settings import Settings
from placet.client import AsyncClient, KeyTerms

from .bench import (
    BENCHMARKS_DIRECTORY,
    PEERS_VENV,
    Bench,
    capture_output,
    find_free_port,
    install_peers,
    run_instant_provider,
    run_server,
)
from .load import Target
from .measuring import Row, measure_interleaved

CLIENTS = 32
ROUND_S = 5
PORTKEY = "@portkey-ai/gateway@1.15.2"


async def measure(bench: Bench) -> list[Row]:
    install_peers()
    async with (
        run_instant_provider(bench) as provider,
        bench.run_placet("endpoint", provider) as settings,
        _run_litellm(bench, provider) as litellm,
        _run_portkey(bench, provider) as portkey,
    ):
        targets = {
            "Placet": await create_placet_target(settings),
            "LiteLLM": litellm,
            "Portkey": portkey,
        }
        seconds = max(1, ROUND_S * bench.scale)
        for target in targets.values():
            await target.measure_rate(CLIENTS, 2 * seconds)  # warm-up, mainly for Node's JIT
        rates = await measure_interleaved(
            bench.rounds,
            {
                name: partial(target.measure_rate, CLIENTS, seconds)
                for name, target in targets.items()
            },
        )
        times = await measure_interleaved(
            bench.rounds,
            {
                name: partial(target.measure_latency_ms, seconds / 3)
                for name, target in targets.items()
            },
        )
    throughput_label, latency_label = (
        f"Endpoint, {CLIENTS} clients",
        "Endpoint, latency of one client",
    )
    return [
        Row(throughput_label, "/s", rates["Placet"], "LiteLLM proxy", rates["LiteLLM"], must=10),
        Row(throughput_label, "/s", rates["Placet"], "Portkey gateway", rates["Portkey"], aim=2),
        Row(latency_label, "ms", times["Placet"], "LiteLLM proxy", times["LiteLLM"], must=1 / 3),
        Row(latency_label, "ms", times["Placet"], "Portkey gateway", times["Portkey"]),
    ]


async def create_placet_target(settings: Settings) -> Target:
    async with AsyncClient(home=settings.home) as client:
        key = await client.keys.create(KeyTerms(name="load", person="load"))
    port = urlsplit(client.url).port or 0
    return Target(port, "placet/mechanical", {"Authorization": f"Bearer {key.key}"})


@asynccontextmanager
async def _run_litellm(bench: Bench, provider: str) -> AsyncGenerator[Target]:
    port, key, config_path = (
        find_free_port(),
        "sk-benchmark-on-loopback",
        bench.directory / "litellm.yaml",
    )
    model = {"model": "openai/instant", "api_base": provider, "api_key": "none"}
    configuration = {
        "model_list": [{"model_name": "instant", "litellm_params": model}],
        "general_settings": {"master_key": key},
        "litellm_settings": {"telemetry": False},
    }
    config_path.write_text(json.dumps(configuration))
    command = [
        PEERS_VENV / "bin/litellm",
        "--config",
        config_path,
        "--host",
        "127.0.0.1",
        "--port",
        port,
    ]
    environment = {
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
        "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
        "LITELLM_LOCAL_BLOG_POSTS": "True",
        "LITELLM_LOG": "ERROR",
        "LITELLM_MODE": "PRODUCTION",
    }
    async with run_server(command, port, bench.directory / "litellm.log", environment):
        yield Target(port, "instant", {"Authorization": f"Bearer {key}"})


@asynccontextmanager
async def _run_portkey(bench: Bench, provider: str) -> AsyncGenerator[Target]:
    program = PEERS_VENV / "node_modules/@portkey-ai/gateway/build/start-server.js"
    if not program.exists():
        npm_options = ("--no-audit", "--no-fund", "--ignore-scripts")
        await capture_output("npm", "install", "--prefix", PEERS_VENV, *npm_options, PORTKEY)
    port = find_free_port()
    command = [
        "node",
        "--require",
        BENCHMARKS_DIRECTORY / "peers/loopback.cjs",
        program,
        f"--port={port}",
        "--headless",
    ]
    async with run_server(
        command, port, bench.directory / "portkey.log", {"NODE_ENV": "production"}
    ):
        headers = {"x-portkey-provider": "openai", "x-portkey-custom-host": provider}
        yield Target(port, "instant", headers | {"Authorization": "Bearer none"})
