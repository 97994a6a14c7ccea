"""Background tasks that run alongside requests and end with the process."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from ..domain.errors import PlacetError

log = logging.getLogger(__name__)


class BackgroundTasks:
    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()

    def spawn(self, name: str, coroutine: Coroutine[Any, Any, object]) -> None:
        """Start `coroutine` and log any failure. The sweeper recovers work that must complete."""
        task = asyncio.create_task(_run_and_log_errors(name, coroutine), name=name)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: coroutine.close())  # in case it never started

    def run_periodically(
        self, interval_s: float, name: str, function: Callable[[], Awaitable[object]]
    ) -> None:
        async def repeat() -> None:
            while True:
                await _run_and_log_errors(name, function())
                await asyncio.sleep(interval_s)

        self.spawn(name, repeat())

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)


async def _run_and_log_errors(name: str, awaitable: Awaitable[object]) -> None:
    try:
        await awaitable
    except PlacetError as error:
        log.warning("%s: %s", name, error.message)
    except Exception:
        log.exception("%s failed", name)
