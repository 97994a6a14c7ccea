"""Polls a home's server while it drains."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from ..client import AsyncClient
from ..client.discovery import find_server_url
from ..domain.errors import PlacetError
from ..domain.operations.readiness import SHUTTING_DOWN

_POLL_INTERVAL_S = 0.05
_REPORT_INTERVAL_S = 1
_UNRESPONSIVE_TIMEOUT_S = 30


async def fetch_drain_message(home: Path) -> str | None:
    """Return the server's drain message, or None if it is not draining or the request fails.

    Raise `TimeoutError` if the server does not respond.
    """
    try:
        async with asyncio.timeout(_UNRESPONSIVE_TIMEOUT_S), AsyncClient(home=home) as client:
            conditions = (await client.service.status()).conditions
    except PlacetError:
        return None
    return next(
        (condition.message for condition in conditions if condition.code == SHUTTING_DOWN), None
    )


async def wait_for_drain(home: Path, report: Callable[[str], None]) -> None:
    """Return when the server has drained or is unresponsive. `report` gets each new message."""
    loop, last_message = asyncio.get_running_loop(), None
    report_time_s = loop.time() + _REPORT_INTERVAL_S
    while find_server_url(home):
        if loop.time() >= report_time_s:
            try:
                message = await fetch_drain_message(home)
            except TimeoutError:
                return
            if message and message != last_message:
                report(last_message := message)
            report_time_s = loop.time() + _REPORT_INTERVAL_S
        await asyncio.sleep(_POLL_INTERVAL_S)
