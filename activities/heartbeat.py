"""Heartbeats for long-running activities."""

import asyncio
from collections.abc import Generator
from contextlib import contextmanager

from temporalio import activity

HEARTBEAT_INTERVAL_S = 2


@contextmanager
def send_heartbeats() -> Generator[None]:
    """Tells Temporal that this activity is alive, which is also how a cancellation arrives."""
    loop = asyncio.get_running_loop()

    def send_heartbeat() -> None:
        nonlocal timer
        activity.heartbeat()
        timer = loop.call_later(HEARTBEAT_INTERVAL_S, send_heartbeat)

    timer = loop.call_later(HEARTBEAT_INTERVAL_S, send_heartbeat)
    try:
        yield
    finally:
        timer.cancel()
