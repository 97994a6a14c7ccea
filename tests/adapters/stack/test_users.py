"""The stack and the sandbox, for root and for an ordinary user, with and without namespaces."""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from placet.adapters.stack.services import start_stack, stop_stack
from support.container import build_nobody_command, wrap_without_namespaces
from support.stack import make_embedded_settings, run_subprocess

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="namespaces are Linux-only")

SMOKE_TEST_SCRIPT = """
import asyncio, json, os, sys
import asyncpg
from placet.adapters.sandbox.selection import open_sandbox
from placet.adapters.sandbox.interface import Confinement
from placet.adapters.config.settings import Settings
from placet.adapters.stack.services import get_stack_status, start_stack, stop_stack

async def main(settings):
    sandbox = await open_sandbox(settings.cache)
    code = await sandbox.run_python("print(6 * 7)", timeout_ms=20_000, memory_bytes=2**28)
    server = await sandbox.start(["sleep", "60"], Confinement())
    is_confined = sandbox.is_confined(server.pid) and not sandbox.is_confined(os.getpid())
    server.kill()
    await server.wait()
    stack = await start_stack(settings)
    try:
        database = await asyncpg.connect(stack.owner_database_url)
        await database.execute("CREATE TABLE IF NOT EXISTS runs ()")
        await database.execute("INSERT INTO runs DEFAULT VALUES")
        runs = await database.fetchval("SELECT count(*) FROM runs")
        states = [service.state for service in get_stack_status(settings)]
    finally:
        await stop_stack(settings)
    assert (code.stdout, is_confined, states) == (b"42\\n", True, ["running"] * 2)
    print(json.dumps([sandbox.name, runs]))

asyncio.run(main(Settings(home=sys.argv[1], cache=sys.argv[2])))
"""


async def run_smoke_test(command, home, cache):
    environment = {name: value for name, value in os.environ.items() if "PLACET_" not in name}
    environment["HOME"] = str(home.parent)
    environment.pop("TMPDIR", None)
    return json.loads(await run_subprocess([*command, home, cache], env=environment))


async def test_one_home_works_with_namespaces_and_without(tmp_path, cache):
    tmp_path.chmod(0o700)
    command, home = [sys.executable, "-c", SMOKE_TEST_SCRIPT], tmp_path / ("long " * 30 + "home")
    assert await run_smoke_test(wrap_without_namespaces(command), home, cache) == ["landlock", 1]
    assert (await run_smoke_test(command, home, cache))[1] == 2
    assert await run_smoke_test(wrap_without_namespaces(command), home, cache) == ["landlock", 3]
    assert tmp_path.stat().st_mode & 0o777 == 0o700


async def test_unprivileged_user_can_run_the_stack_and_sandbox(sandbox):
    command = build_nobody_command(SMOKE_TEST_SCRIPT)
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        shutil.chown(directory, "nobody")
        home, cache = Path(directory, "my home"), Path(directory, "my cache")
        assert await run_smoke_test(wrap_without_namespaces(command), home, cache) == [
            "landlock",
            1,
        ]
        assert (await run_smoke_test(command, home, cache))[1] == 2


@pytest.mark.parametrize("name", ["home", "long" * 40])
async def test_another_user_cannot_connect_even_if_postgres_runs_as_that_user(stack, name):
    connect_command = build_nobody_command("""
import asyncio, asyncpg, sys
try:
    asyncio.run(asyncpg.connect(sys.argv[1]))
except PermissionError:
    print("refused")
""")
    start_script = """
import asyncio, sys
from placet.adapters.config.settings import Settings
from placet.adapters.stack.services import start_stack
settings = Settings(home=sys.argv[1], database_url=None, temporal_address=sys.argv[2])
asyncio.run(start_stack(settings))
"""
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:
        Path(directory).chmod(0o755)
        (home := Path(directory, name)).mkdir(mode=0o755)
        settings = make_embedded_settings(home, temporal_address=stack.temporal_address)
        try:
            command = [sys.executable, "-c", start_script, home, stack.temporal_address]
            await run_subprocess(wrap_without_namespaces(command))
            url = (await start_stack(settings)).database_url
            assert await run_subprocess([*connect_command, url]) == "refused\n"
        finally:
            await stop_stack(settings)
