"""Group commit without a timer: items submitted during one write form the next batch."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Sequence

from ..domain.errors import Unavailable

MAX_QUEUED = 10_000
MAX_BATCH_SIZE = 256
TARGET_BATCH_SIZE = 32  # waiting for more would leave the loop idle during the write


class Batcher[Item, Result]:
    """Passes `write` one batch at a time, and returns each item's result to its submitter.

    `count_compatible` returns how many items at the front of the queue can share a batch.
    """

    def __init__(
        self,
        write: Callable[[list[Item]], Awaitable[Sequence[Result]]],
        count_compatible: Callable[[Iterable[Item]], int] | None = None,
    ) -> None:
        self._write = write
        self._count_compatible = count_compatible
        self._queue: deque[tuple[Item, asyncio.Future[Result]]] = deque()
        self._drain_task: asyncio.Task[None] | None = None

    def submit(self, item: Item) -> asyncio.Future[Result]:
        """Queue `item` and return its result. It is written even if the caller stops waiting."""
        if len(self._queue) >= MAX_QUEUED:
            raise Unavailable("overloaded", "Too many writes are waiting. Try again shortly.")
        loop = asyncio.get_running_loop()
        result: asyncio.Future[Result] = loop.create_future()
        self._queue.append((item, result))
        if self._drain_task is None or self._drain_task.done():
            self._drain_task = asyncio.Task(self._drain(), loop=loop, eager_start=True)
        return result

    async def wait_until_idle(self) -> None:
        if self._drain_task and not self._drain_task.done():
            await asyncio.shield(self._drain_task)

    async def _drain(self) -> None:
        while self._queue:
            await self._wait_for_more_items()
            await self._write_next_batch()

    async def _wait_for_more_items(self) -> None:
        """Yield while each loop iteration adds items, since a write costs far more than an item."""
        queued_count = 0
        while queued_count < len(self._queue) < TARGET_BATCH_SIZE:
            queued_count = len(self._queue)
            await asyncio.sleep(0)

    async def _write_next_batch(self) -> None:
        queue = self._queue
        items = (item for item, _ in queue)
        size = self._count_compatible(items) if self._count_compatible else len(queue)
        batch = [queue.popleft() for _ in range(min(size, MAX_BATCH_SIZE))]
        try:
            results = await self._write([item for item, _ in batch])
        except Exception as error:
            for _, future in batch:
                if not future.done():
                    future.set_exception(error)
        else:
            for (_, future), result in zip(batch, results, strict=True):
                if not future.done():
                    future.set_result(result)
