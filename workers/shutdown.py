"""Orderly shutdown: stop intake, let the calls in flight finish, and abort them only on request."""

import asyncio
import logging
import signal
from contextlib import suppress

from ..services.jobs.runner import JobRunner

log = logging.getLogger(__name__)

IMMEDIATE_SHUTDOWN_SIGNAL = signal.SIGQUIT
_PROGRESS_LOG_INTERVAL_S = 10
_SETTLE_TIMEOUT_S = 5


class Shutdown:
    """SIGTERM and SIGINT drain. SIGQUIT, or SIGINT during a drain, aborts the calls in flight."""

    def __init__(self) -> None:
        self._requested = asyncio.Event()
        self._immediate = asyncio.Event()
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, self._requested.set)
        loop.add_signal_handler(signal.SIGINT, self._handle_interrupt)
        loop.add_signal_handler(IMMEDIATE_SHUTDOWN_SIGNAL, self._request_immediate)

    async def wait_and_drain(self, runner: JobRunner) -> None:
        """Return once a shutdown has been requested and `runner` has no call in flight."""
        await self._requested.wait()
        runner.stop_accepting_jobs()
        tasks = asyncio.create_task(runner.drain()), asyncio.create_task(self._immediate.wait())
        try:
            while not any(task.done() for task in tasks):
                log.info("shutting down: waiting for %s", runner.get_drain_progress().describe())
                await asyncio.wait(
                    tasks, timeout=_PROGRESS_LOG_INTERVAL_S, return_when=asyncio.FIRST_COMPLETED
                )
            # Also after a drain, since a request that was accepted just before it may start late.
            runner.interrupt()
            with suppress(TimeoutError):
                await asyncio.wait_for(runner.drain(), _SETTLE_TIMEOUT_S)
        finally:
            for task in tasks:
                task.cancel()

    def _handle_interrupt(self) -> None:
        if self._requested.is_set():
            self._immediate.set()
        self._requested.set()

    def _request_immediate(self) -> None:
        self._immediate.set()
        self._requested.set()
