"""A size-limited tmpfs for control's home, in a private mount namespace, and its exhaustion."""

import asyncio
import errno
import os
import shutil
import signal
import subprocess
from contextlib import asynccontextmanager, suppress

import psutil

from placet.adapters.config.settings import Settings
from placet.adapters.sandbox.selection import open_sandbox_by_name
from placet.adapters.stack.package_installer import Program, find_installed_prefix
from placet.domain.errors import Unavailable

BASE_SIZE_BYTES = 512 * 2**20
SIZE_PER_JOB_BYTES = 256 * 2**10
_REFILL_INTERVAL_S = 0.05


def get_disk_size(job_count):
    return BASE_SIZE_BYTES + job_count * SIZE_PER_JOB_BYTES


def find_bubblewrap():
    """Return the path of `bwrap`, or None if this machine does not allow its namespaces."""
    cache = Settings().cache
    try:
        asyncio.run(open_sandbox_by_name("bubblewrap", cache))
    except Unavailable, ImportError:
        return None
    return find_installed_prefix(Program.BUBBLEWRAP, cache) / "bin" / "bwrap"


def run_with_tmpfs(bubblewrap, command, mount_point, size_bytes):
    """Run `command` with a tmpfs at `mount_point` that only it sees. Return its exit status."""
    mounts = ["--dev-bind", "/", "/", "--size", str(size_bytes), "--tmpfs", str(mount_point)]
    # In a session of its own, because bubblewrap exits on a signal and does not forward it.
    process = subprocess.Popen([bubblewrap, *mounts, "--", *command], start_new_session=True)

    def terminate_command(*_):
        with suppress(psutil.NoSuchProcess):
            for child in psutil.Process(process.pid).children():
                child.terminate()

    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, terminate_command)
    return process.wait()


class SmallDisk:
    def __init__(self, mount_point, size_bytes):
        """Raise `ValueError` unless `mount_point` is a file system of `size_bytes`."""
        if not mount_point.is_mount() or shutil.disk_usage(mount_point).total != size_bytes:
            raise ValueError(f"{mount_point} is not a mount point of {size_bytes} bytes")
        self._mount_point = mount_point

    @asynccontextmanager
    async def exhaust_space(self):
        """Keep the free space at zero inside the context, also when files are deleted."""
        path = self._mount_point / "filler"
        try:
            with path.open("wb") as filler:
                await asyncio.to_thread(self._allocate_free_space, filler)
                refill_task = asyncio.create_task(self._refill_periodically(filler))
                try:
                    yield
                finally:
                    refill_task.cancel()
        finally:
            path.unlink(missing_ok=True)

    async def _refill_periodically(self, filler):
        while True:
            self._allocate_free_space(filler)
            await asyncio.sleep(_REFILL_INTERVAL_S)

    def _allocate_free_space(self, filler):
        while free_bytes := shutil.disk_usage(self._mount_point).free:
            offset = os.fstat(filler.fileno()).st_size
            try:
                os.posix_fallocate(filler.fileno(), offset, min(free_bytes, 16 * 2**20))
            except OSError as error:
                if error.errno != errno.ENOSPC:  # ENOSPC: another process allocated first
                    raise
