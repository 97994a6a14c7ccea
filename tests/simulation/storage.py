"""The content stores of the hosts, on disks that can fill up."""

import asyncio
import hmac

from placet.domain.errors import Unavailable


def compute_job_digest(job, data):
    return hmac.digest(job.encode(), data, "sha256").hex()


class ContentHandle:
    def __init__(self, job, disk, rng):
        self.salt = job.encode()
        self.blobs = {}
        self._job = job
        self._disk = disk
        self._rng = rng

    def compute_digest(self, data):
        return compute_job_digest(self._job, data)

    def put(self, name, data):
        async def write():
            await self._rng.delay()
            await self._disk.require_writable()
            self.blobs.setdefault(name, data)

        task = asyncio.ensure_future(write())
        # The writer may crash before it awaits the task, and asyncio would log the exception.
        task.add_done_callback(lambda task: task.cancelled() or task.exception())
        return task

    async def get(self, name):
        await self._rng.delay()
        return self.blobs.get(name)


class Disk:
    """One host's `ContentStore`. It outlives the host's processes."""

    def __init__(self, rng):
        self.content_handles = {}  # by job
        self._rng = rng
        self._full_until_s = 0

    def fill(self, duration_s):
        ends_s = asyncio.get_running_loop().time() + duration_s
        self._full_until_s = max(self._full_until_s, ends_s)

    def create(self, job):
        content_handle = self.content_handles[job] = ContentHandle(job, self, self._rng)
        return content_handle

    async def open(self, job):
        return self.content_handles.get(job)

    async def require_writable(self):
        if asyncio.get_running_loop().time() < self._full_until_s:
            raise Unavailable("disk-full", "The simulated disk is full.")
