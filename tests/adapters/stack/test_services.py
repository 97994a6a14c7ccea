import asyncio
import os
import shutil
import socket
import sys
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import asyncpg
import psutil
import pytest
from temporalio.client import Client, WorkflowExecutionStatus

from placet.adapters.stack.services import get_stack_status, start_stack, stop_stack
from placet.domain.errors import PlacetError, Unavailable
from support.stack import (
    has_ended,
    make_embedded_settings,
    run_subprocess,
    wait_until,
    wrap_with_small_disk,
)


@pytest.fixture
async def settings(tmp_path):
    """A home path too long for a socket, and with characters special to shells, lists and URLs."""
    settings = make_embedded_settings(tmp_path / "my home, 'é' $x?#%20" / ("long" * 40))
    yield settings
    await stop_stack(settings)


def list_server_processes(settings):
    return [
        psutil.Process(service.process_id)
        for service in get_stack_status(settings)
        if service.process_id
    ]


def list_states(settings):
    return [service.state for service in get_stack_status(settings)]


def get_socket_directory(stack):
    return Path(parse_qs(urlsplit(stack.database_url).query)["host"][0])


async def run_sql(url, *statements):
    connection = await asyncpg.connect(url)
    try:
        return [await connection.fetchval(statement) for statement in statements][-1]
    finally:
        await connection.close()


async def test_the_application_role_owns_nothing_and_commits_are_durable(stack, database):
    assert await run_sql(stack.database_url, "SELECT current_user") == stack.application_role
    assert await run_sql(stack.database_url, "SHOW synchronous_commit") == "on"
    for url in (stack.database_url, stack.owner_database_url):
        assert await run_sql(url, "SHOW is_superuser") == "off"
    await run_sql(database.owner_url, "CREATE TABLE kept (n int)")
    for statement in ("CREATE TABLE mine (n int)", "DROP TABLE kept", "SET ROLE placet_owner"):
        with pytest.raises(asyncpg.InsufficientPrivilegeError):
            await run_sql(database.url, statement)


def test_only_temporal_has_ports_and_all_are_on_loopback(stack, stack_settings):
    postgres, temporal = list_server_processes(stack_settings)
    assert postgres.net_connections("inet") == []
    assert {connection.laddr.ip for connection in temporal.net_connections("inet")} == {"127.0.0.1"}


async def test_start_is_idempotent(stack, stack_settings):
    before = list_server_processes(stack_settings)
    assert await start_stack(stack_settings) == stack
    assert list_server_processes(stack_settings) == before


async def test_concurrent_starts_create_one_stack_isolated_from_other_homes(settings, stack):
    assert list_states(settings) == ["stopped", "stopped"]
    first, second = await asyncio.gather(start_stack(settings), start_stack(settings))
    assert first == second
    assert first.temporal_address != stack.temporal_address
    await run_sql(first.owner_database_url, "CREATE TABLE only_here (n int)")
    assert await run_sql(stack.database_url, "SELECT to_regclass('only_here')") is None
    assert get_socket_directory(first).parent.stat().st_mode & 0o777 == 0o700

    running = [
        process
        for server in list_server_processes(settings)
        for process in (server, *server.children())
    ]
    await stop_stack(settings)
    assert all(map(has_ended, running))
    assert list_states(settings) == ["stopped", "stopped"]
    assert not get_socket_directory(first).parent.exists()


async def test_killed_servers_restart_with_their_data_and_addresses(settings):
    stack = await start_stack(settings)
    await run_sql(stack.owner_database_url, "CREATE TABLE kept AS SELECT 7 AS n")
    client = await Client.connect(stack.temporal_address)
    await client.start_workflow("waiting", id="kept", task_queue="nobody")
    for server in list_server_processes(settings):
        server.kill()
    await wait_until(lambda: list_states(settings) == ["stopped", "stopped"])
    # Simulate a reboot, after which the PID in Postgres's lock file belongs to another process.
    lock = settings.home / "stack/postgres/data/postmaster.pid"
    lock.write_text(f"{os.getppid()}\n{lock.read_text().partition(chr(10))[2]}")

    assert await start_stack(settings) == stack
    assert await run_sql(stack.owner_database_url, "SELECT n FROM kept") == 7
    description = await client.get_workflow_handle("kept").describe()
    assert description.status == WorkflowExecutionStatus.RUNNING


async def test_a_restart_waits_for_the_busy_child_of_a_killed_postgres(settings, stack):
    settings = settings.model_copy(update={"temporal_address": stack.temporal_address})
    own_stack = await start_stack(settings)
    busy_loop_sql = "DO $$ BEGIN WHILE clock_timestamp() < now() + '2 s' LOOP END LOOP; END $$"
    busy_query = asyncio.create_task(run_sql(own_stack.database_url, busy_loop_sql))
    is_busy_sql = "SELECT 1 FROM pg_stat_activity WHERE state = 'active' AND query LIKE 'DO%'"
    await wait_until(lambda: run_sql(own_stack.database_url, is_busy_sql))
    orphans = list_server_processes(settings)[0].children()
    list_server_processes(settings)[0].kill()
    await wait_until(lambda: list_states(settings)[0] == "stopped")

    assert await start_stack(settings) == own_stack
    assert all(map(has_ended, orphans))
    await asyncio.gather(busy_query, return_exceptions=True)


async def test_port_in_use_is_replaced_by_a_free_one(settings):
    settings = settings.model_copy(update={"temporal_namespace": "team"})
    host, port = (await start_stack(settings)).temporal_address.split(":")
    list_server_processes(settings)[1].kill()
    await wait_until(lambda: list_states(settings)[1] == "stopped")
    with socket.create_server((host, int(port))):
        new_address = (await start_stack(settings)).temporal_address
    assert new_address != f"{host}:{port}"
    client = await Client.connect(new_address, namespace="team")
    assert (await client.start_workflow("any", id="any", task_queue="nobody")).result_run_id


async def test_temporal_without_a_pid_file_is_not_started_twice(settings, stack):
    settings = settings.model_copy(update={"database_url": stack.database_url})
    own_stack = await start_stack(settings)
    [temporal] = list_server_processes(settings)
    (settings.home / "stack/temporal.pid").unlink()
    assert await start_stack(settings) == own_stack
    assert list_server_processes(settings) == [temporal]

    (settings.home / "stack/temporal.pid").unlink()
    await stop_stack(settings)
    assert has_ended(temporal)


async def test_postgres_survives_the_loss_of_its_pid_file_and_socket(settings, stack):
    settings = settings.model_copy(update={"temporal_address": stack.temporal_address})
    own_stack = await start_stack(settings)
    before = list_server_processes(settings)
    (settings.home / "stack/postgres.pid").unlink()
    await start_stack(settings)
    assert list_server_processes(settings) == before

    shutil.rmtree(get_socket_directory(own_stack).parent)
    assert await start_stack(settings) == own_stack
    assert await run_sql(own_stack.database_url, "SELECT 1") == 1


async def test_external_services_are_used_and_none_is_started(tmp_path, stack, database):
    external = {"database_url": database.url, "temporal_address": stack.temporal_address}
    settings = make_embedded_settings(tmp_path, **external)
    external_stack = await start_stack(settings)
    assert (external_stack.database_url, external_stack.owner_database_url) == (
        database.url,
        database.url,
    )
    assert (external_stack.application_role, external_stack.temporal_address) == (
        "placet_app",
        stack.temporal_address,
    )
    assert list_states(settings) == ["external", "external"]
    assert list(tmp_path.iterdir()) == []

    settings = make_embedded_settings(tmp_path, **external, owner_database_url=database.owner_url)
    assert (await start_stack(settings)).owner_database_url == database.owner_url

    settings = make_embedded_settings(tmp_path, **external, owner_database_url="owner")
    with pytest.raises(PlacetError, match="PLACET_OWNER_DATABASE_URL is not"):
        await start_stack(settings)


@pytest.mark.parametrize(
    "url",
    ["postgresql://me:hunter2@/db?host={}", "mysql://me:hunter2@/db", "postgresql://me:hunter2/@"],
)
async def test_invalid_database_url_is_reported_without_its_password(tmp_path, url):
    with pytest.raises(PlacetError, match="PLACET_DATABASE_URL") as raised:
        await start_stack(make_embedded_settings(tmp_path, database_url=url.format(tmp_path)))
    assert "hunter2" not in str(raised.value)


async def test_when_one_server_fails_the_other_is_not_left_running(settings):
    (settings.home / "stack").mkdir(parents=True)
    (settings.home / "stack/temporal.db").write_bytes(b"not a database" * 100)
    with pytest.raises(Unavailable, match=r"(?s)temporal stopped.*not a database.*temporal\.log"):
        await start_stack(settings)
    assert "ready to accept connections" in (settings.home / "stack/postgres.log").read_text()
    assert list_states(settings) == ["stopped", "stopped"]


async def test_a_cancelled_start_leaves_nothing_running(settings):
    start_task = asyncio.create_task(start_stack(settings))
    await wait_until(lambda: list_server_processes(settings))
    start_task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await start_task
    assert list_states(settings) == ["stopped", "stopped"]
    assert await run_sql((await start_stack(settings)).database_url, "SELECT 1") == 1


async def test_home_that_is_not_a_directory_is_reported(tmp_path):
    (tmp_path / "home").touch()
    with pytest.raises(Unavailable, match="Set PLACET_HOME"):
        await start_stack(make_embedded_settings(tmp_path / "home"))


async def test_full_disk_is_reported_and_leaves_nothing_running(tmp_path, cache, stack):
    source = """
import asyncio, psutil, sys
from placet.domain.errors import Unavailable
from placet.adapters.config.settings import Settings
from placet.adapters.stack.services import start_stack
try:
    asyncio.run(start_stack(Settings(home=sys.argv[1], database_url=None, temporal_address=None)))
except Unavailable as error:
    print(error.code, error, [p for p in psutil.Process().children() if p.status() != "zombie"])
"""
    command = [sys.executable, "-c", source, tmp_path]
    output = await run_subprocess(await wrap_with_small_disk(command, tmp_path, 4 * 2**20, cache))
    assert output.startswith("disk-full")
    assert output.endswith("set PLACET_HOME to a directory on another disk. []\n")
