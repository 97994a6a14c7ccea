import asyncio
import errno
import json
import subprocess

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from placet.adapters.schemas import evaluator
from placet.domain.core.inference import Completion
from placet.domain.errors import BadInput
from placet.domain.jobs.content import JobRequest
from placet.services.jobs.schema_checks import (
    check_schemas_with_timeout,
    evaluate_completion_with_timeout,
)


def build_content(schema):
    return JobRequest(prompt="Answer.", json_schema=schema).content()


async def validate_value(schema, value):
    completion = Completion(text=json.dumps(value))
    return (await evaluate_completion_with_timeout(build_content(schema), completion)).code


async def test_a_slow_pattern_times_out_while_the_event_loop_runs(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(evaluator, "SCHEMA_TIMEOUT_S", 0.5)
        validation = asyncio.create_task(validate_value({"pattern": "(?=.*x)a"}, "a" * 500_000))
        await asyncio.sleep(0.05)
        assert not validation.done()
        assert await validation == "schema-unusable"
    assert await validate_value({"pattern": "(?=.*x)a"}, "ax") is None


async def test_a_schema_that_is_slow_to_compile_is_rejected(monkeypatch):
    monkeypatch.setattr(evaluator, "SCHEMA_TIMEOUT_S", 0.2)
    schema = {"allOf": [{"pattern": rf"(?:\p{{L}}{index}){{150}}"} for index in range(5000)]}
    with pytest.raises(BadInput, match="takes too long to compile"):
        await check_schemas_with_timeout(build_content(schema))


async def test_a_killed_subprocess_is_replaced():
    assert await validate_value({"type": "string"}, "é\n") is None
    evaluator._evaluator._process.kill()
    assert await validate_value({"type": "string"}, 1) == "schema-mismatch"


async def test_validation_runs_in_process_when_no_subprocess_can_start(monkeypatch):
    def fail_to_start(*arguments, **options):
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr(evaluator, "_evaluator", evaluator._SubprocessEvaluator())
    monkeypatch.setattr(subprocess, "Popen", fail_to_start)
    assert await validate_value({"type": "string"}, 1) == "schema-mismatch"


async def test_no_reference_or_meta_schema_is_fetched():
    requested_paths = []

    async def serve_schema(request):
        requested_paths.append(request.path)
        return web.json_response({})

    app = web.Application()
    app.router.add_get("/schema", serve_schema)
    async with TestServer(app) as server:
        url = str(server.make_url("/schema"))
        with pytest.raises(BadInput, match="Nothing is fetched"):
            await check_schemas_with_timeout(build_content({"$ref": url}))
        assert await validate_value({"$ref": url}, 1) == "schema-unusable"
        await validate_value({"$schema": url, "items": {"$id": f"{url}/a", "$schema": url}}, [1])
    assert requested_paths == []
