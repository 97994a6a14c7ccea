"""Starts and stops one home's agent, or its server with the embedded stack."""

import json
import os
import signal
import sys
from collections.abc import AsyncGenerator, Callable
from contextlib import asynccontextmanager, suppress

from filelock import AsyncFileLock

from ..adapters.config.configuration_file import read_configuration
from ..adapters.config.settings import Settings
from ..adapters.fleet.membership import enrol_with_control, is_agent, read_membership
from ..adapters.fleet.tls import create_api_tls_context
from ..adapters.progress import ProgressCallback
from ..adapters.stack.daemon import Daemon
from ..adapters.stack.ports import bind_home_port
from ..adapters.stack.services import get_stack_status, start_stack, stop_stack
from ..client.discovery import find_server_url
from ..domain.core.home_files import CONFIGURATION_FILE, URL_FILE
from ..domain.errors import PlacetError, Unavailable
from ..domain.fleet.invitations import InvitationToken
from ..workers.shutdown import IMMEDIATE_SHUTDOWN_SIGNAL
from .drain import fetch_drain_message, wait_for_drain

START_TIMEOUT_S = 120


def get_server_daemon(settings: Settings) -> Daemon:
    return Daemon("server", settings.home)


async def start_placet(settings: Settings, progress: ProgressCallback) -> str:
    """Return the server's URL once it is ready. On failure, stop whatever this call started."""
    if api := read_configuration(settings.home / CONFIGURATION_FILE).fleet.api:
        create_api_tls_context(settings.home, api)
    async with _lock_home(settings):
        with suppress(TimeoutError):
            if await fetch_drain_message(settings.home):  # a `placet down` was interrupted
                await wait_for_drain(settings.home, lambda message: progress(message, 0, None))
        return find_server_url(settings.home) or await _start_server(settings, progress)


async def join_fleet(settings: Settings, token: InvitationToken) -> None:
    """Enrol with control, and stop a running agent, whose address or keys may have changed."""
    async with _lock_home(settings):
        await enrol_with_control(settings.home, token)
        await _stop_server(settings, _ignore_message)


def get_service_states(settings: Settings) -> dict[str, str]:
    """Return the state of each service that this home's server depends on, by name."""
    if is_agent(settings.home):
        return {"control": f"at {read_membership(settings.home).address}"}
    return {service.name: service.state for service in get_stack_status(settings)}


@asynccontextmanager
async def _lock_home(settings: Settings) -> AsyncGenerator[None]:
    try:
        settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        async with AsyncFileLock(settings.home / "start.lock"):
            yield
    except OSError as error:
        raise Unavailable(
            "home-unusable",
            f"Placet cannot use {settings.home}: {error.strerror}. "
            "Fix that, or set PLACET_HOME to another directory.",
        ) from None


async def _start_server(settings: Settings, progress: ProgressCallback) -> str:
    daemon = get_server_daemon(settings)
    await daemon.stop()  # a live server that is not ready is shutting down
    (settings.home / URL_FILE).unlink(missing_ok=True)
    bind_home_port(settings).close()
    was_down = all(service.state != "running" for service in get_stack_status(settings))

    async def is_ready() -> bool:
        return find_server_url(settings.home) is not None

    if not is_agent(settings.home):
        await start_stack(settings, progress)
    initial_log_size = _get_log_size(daemon)
    try:
        progress("Starting Placet", 0, None)
        variables = {"PLACET_HOME": str(settings.home), "PLACET_CACHE": str(settings.cache)}
        command = [sys.executable, "-P", "-m", "placet.cli", "up", "--foreground", "--json"]
        daemon.start(command, {**os.environ, **variables})
        await daemon.wait_until(is_ready, START_TIMEOUT_S)
        progress("Starting Placet", 1, 1)
    except BaseException as error:
        with suppress(PlacetError):
            await (_stop_all(settings, _ignore_message) if was_down else daemon.stop())
        if isinstance(error, Unavailable) and _get_log_size(daemon) != initial_log_size:
            raise _read_startup_error(daemon) or error from None
        raise
    return find_server_url(settings.home) or ""


def _get_log_size(daemon: Daemon) -> int:
    return daemon.log_path.stat().st_size if daemon.log_path.exists() else 0


def _read_startup_error(daemon: Daemon) -> Unavailable | None:
    """Parse the error that a server logs as its last line when it fails to start."""
    try:
        return Unavailable(**json.loads(daemon.read_log_tail().splitlines()[-1])["error"])
    except ValueError, LookupError, TypeError:
        return None


def _ignore_message(_: str) -> None:
    pass


async def stop_placet(
    settings: Settings, *, immediate: bool = False, report: Callable[[str], None] = _ignore_message
) -> None:
    """Drain the server, or abort its calls if `immediate`. `report` receives drain messages."""
    if not settings.home.is_dir():
        return
    if immediate:  # before locking, because a draining `placet down` holds the lock
        await get_server_daemon(settings).stop(IMMEDIATE_SHUTDOWN_SIGNAL)
    async with _lock_home(settings):
        await _stop_all(settings, report)


async def _stop_all(settings: Settings, report: Callable[[str], None]) -> None:
    await _stop_server(settings, report)
    if find_server_url(settings.home):
        raise Unavailable(
            "runs-in-foreground", "This home's server runs in the foreground. Stop it there."
        )
    await stop_stack(settings)


async def _stop_server(settings: Settings, report: Callable[[str], None]) -> None:
    daemon = get_server_daemon(settings)
    if daemon.is_alive():
        daemon.send_signal(signal.SIGTERM)
        await wait_for_drain(settings.home, report)
    await daemon.stop()
