"""Starts, stops and reports on the Postgres and Temporal that one home uses."""

import asyncio
import errno
import os
import sys
from collections.abc import AsyncGenerator, Awaitable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import asyncpg
from filelock import AsyncFileLock

from ...domain.errors import BadInput, Unavailable
from ..config.settings import Settings
from ..progress import ProgressCallback, ignore_progress
from .daemon import Daemon, build_start_error
from .package_installer import Program, install_program
from .postgres import APPLICATION_ROLE, OWNER_ROLE, Postgres
from .temporal import Temporal

_CONNECT_TIMEOUT_S = 15


@dataclass(frozen=True)
class Stack:
    database_url: str = field(repr=False)  # connects as the application role, which owns nothing
    owner_database_url: str = field(repr=False)  # for migrations, and grants to that role
    application_role: str
    temporal_address: str


@dataclass(frozen=True)
class ServiceStatus:
    name: str
    state: Literal["running", "stopped", "external"]
    process_id: int | None = None
    log: Path | None = None


async def start_stack(settings: Settings, progress: ProgressCallback = ignore_progress) -> Stack:
    """Start each server that is neither running nor external. They outlive this process.

    On failure, stop the servers that this call started.
    """
    directory = get_stack_directory(settings)
    postgres, temporal = Postgres(directory), Temporal(directory)
    role = APPLICATION_ROLE
    if settings.database_url:
        role = await _fetch_current_role(settings.database_url, "PLACET_DATABASE_URL")
        if settings.owner_database_url:
            await _fetch_current_role(settings.owner_database_url, "PLACET_OWNER_DATABASE_URL")
    if not (settings.database_url and settings.temporal_address):
        await _start_embedded(settings, postgres, temporal, progress)
    if url := settings.database_url:
        urls = url, settings.owner_database_url or url
    else:
        urls = postgres.build_url(APPLICATION_ROLE), postgres.build_url(OWNER_ROLE)
    return Stack(*urls, role, settings.temporal_address or temporal.address)


async def stop_stack(settings: Settings) -> None:
    """Stop this home's servers, even those that the settings no longer use. Keep their data."""
    directory = get_stack_directory(settings)
    if os.path.isdir(directory):  # noqa: PTH112 (False on a permission error, where `Path` raises)
        async with _lock_stack(directory):
            await _await_all(Temporal(directory).stop(), Postgres(directory).stop())


def get_stack_status(settings: Settings) -> list[ServiceStatus]:
    """Return the status of Postgres, then Temporal, without starting or connecting to either."""
    directory = get_stack_directory(settings)
    try:
        return [
            _get_status(Postgres(directory).daemon, is_external=bool(settings.database_url)),
            _get_status(Temporal(directory).daemon, is_external=bool(settings.temporal_address)),
        ]
    except OSError as error:
        raise _translate_home_error(directory, error) from None


def get_stack_directory(settings: Settings) -> Path:
    return settings.home / "stack"


def _get_status(daemon: Daemon, *, is_external: bool) -> ServiceStatus:
    if is_external:
        return ServiceStatus(daemon.name, "external")
    process_id = daemon.get_process_id()
    return ServiceStatus(
        daemon.name, "running" if process_id else "stopped", process_id, daemon.log_path
    )


async def _start_embedded(
    settings: Settings, postgres: Postgres, temporal: Temporal, progress: ProgressCallback
) -> None:
    if sys.platform == "win32":
        raise Unavailable(
            "stack-unsupported",
            "The embedded Postgres and Temporal do not run on Windows. "
            "Use WSL2, or set PLACET_DATABASE_URL and PLACET_TEMPORAL_ADDRESS.",
        )

    async def start_postgres() -> None:
        if not settings.database_url:
            prefix = await install_program(Program.POSTGRES, settings.cache, progress)
            await _run_with_progress("Starting Postgres", postgres.start(prefix), progress)

    async def start_temporal() -> None:
        if not settings.temporal_address:
            prefix = await install_program(Program.TEMPORAL, settings.cache, progress)
            starting = temporal.start(prefix, settings.temporal_namespace)
            await _run_with_progress("Starting Temporal", starting, progress)

    async with _lock_stack(get_stack_directory(settings)):
        were_running = {postgres: postgres.is_running(), temporal: temporal.is_running()}
        try:
            await _await_all(start_postgres(), start_temporal())
        except BaseException:
            await _await_all(
                *(server.stop() for server, was_running in were_running.items() if not was_running)
            )
            raise


async def _run_with_progress(label: str, step: Awaitable[None], progress: ProgressCallback) -> None:
    progress(label, 0, None)
    await step
    progress(label, 1, 1)


async def _await_all(*steps: Awaitable[None]) -> None:
    """Await all `steps` before raising, so that none starts a server after the cleanup."""
    for result in await asyncio.gather(*steps, return_exceptions=True):
        if result is not None:
            raise result


@asynccontextmanager
async def _lock_stack(directory: Path) -> AsyncGenerator[None]:
    try:
        directory.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        directory.mkdir(mode=0o700, exist_ok=True)
        if directory.stat().st_uid != os.geteuid():
            raise PermissionError(errno.EACCES, "it belongs to another user")
        # Postgres trusts any client of its socket, and a copied home may have lost its modes.
        directory.chmod(0o700)
        async with AsyncFileLock(directory / "lock"):
            yield
    except OSError as error:
        raise _translate_home_error(directory, error) from None


def _translate_home_error(directory: Path, error: OSError) -> Unavailable:
    if error.errno == errno.ENOSPC:
        return build_start_error("Placet could not write to its home", str(error), directory)
    return Unavailable(
        "home-unusable",
        f"Placet cannot use {error.filename or directory}: {error.strerror}. "
        "Set PLACET_HOME to a directory that you own, or run as the user who owns this one.",
    )


async def _fetch_current_role(url: str, variable: str) -> str:
    # The driver's error messages may quote the URL, including its password.
    try:
        connection = await asyncpg.connect(url, timeout=_CONNECT_TIMEOUT_S, statement_cache_size=0)
    except ValueError, OverflowError, IndexError:
        raise BadInput(
            "database-url-invalid",
            f"{variable} is not a Postgres URL. Write it as "
            "postgresql://USER:PASSWORD@HOST:5432/DATABASE, with the password percent-encoded.",
        ) from None
    except (OSError, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
        cause = str(error) if isinstance(error, asyncpg.PostgresError) else "no response"
        raise Unavailable(
            "database-unreachable",
            f"Could not connect to the Postgres in {variable}: {cause}. "
            "Check the URL, and that the server is up.",
        ) from None
    try:
        return str(await connection.fetchval("SELECT current_user"))
    finally:
        await connection.close()
