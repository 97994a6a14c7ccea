"""A FIFO read-write lock for asyncio."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager


class ReadWriteLock:
    """Readers pass together and a writer alone, in their order of arrival.

    Unlike `aiorwlock`, it admits the queued readers as soon as a waiting writer is cancelled,
    without waiting for the current readers to finish.
    """

    def __init__(self) -> None:
        self.waiting_reader_count = 0
        self._entry_lock = asyncio.Lock()
        self._readers = 0
        self._empty = asyncio.Event()

    @asynccontextmanager
    async def acquire_read(self) -> AsyncGenerator[None]:
        self.waiting_reader_count += 1
        try:
            async with self._entry_lock:
                self._readers += 1
        finally:
            self.waiting_reader_count -= 1
        try:
            yield
        finally:
            self._readers -= 1
            if not self._readers:
                self._empty.set()

    @asynccontextmanager
    async def acquire_write(self) -> AsyncGenerator[None]:
        async with self._entry_lock:
            while self._readers:
                self._empty.clear()
                await self._empty.wait()
            yield
