"""A process that outlives the command that started it, tracked through a PID file."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from ...domain.errors import Unavailable
from ..files import write_durably

_POLL_INTERVAL_S = 0.02
_ROTATE_LOG_BYTES = 8 * 2**20
_TAIL_BYTES, _TAIL_LINES = 2000, 4
_KILL_TIMEOUT_S = 10


@dataclass(frozen=True)
class Daemon:
    """Stores `<name>.pid` and `<name>.log` in `directory`. Callers lock `start` and `stop`."""

    name: str
    directory: Path

    @property
    def log_path(self) -> Path:
        return self.directory / f"{self.name}.log"

    @property
    def _pid_path(self) -> Path:
        return self.directory / f"{self.name}.pid"

    def get_process_id(self) -> int | None:
        """Return the PID, or `None` if that process has exited, even if its PID was reused."""
        try:
            process_id, start_time = self._pid_path.read_text(encoding="utf-8-sig").split()
            return int(process_id) if _read_start_time(int(process_id)) == start_time else None
        except FileNotFoundError, NotADirectoryError, ValueError:
            return None

    def is_alive(self) -> bool:
        return self.get_process_id() is not None

    def start(self, command: Sequence[str], environment: Mapping[str, str] | None = None) -> int:
        """Start `command` in a new session. `environment` defaults to this process's."""
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self.log_path.exists() and self.log_path.stat().st_size > _ROTATE_LOG_BYTES:
            self.log_path.replace(self.log_path.with_suffix(".log.1"))
        self.log_path.touch(mode=0o600)
        with self.log_path.open("ab") as log:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.directory,
                env=environment,
                start_new_session=True,
                umask=0o077,
            )
        # Reap the child if it exits before this process does.
        threading.Thread(target=process.wait, daemon=True).start()
        try:
            self.adopt(process.pid)
        except OSError:
            process.kill()  # without a PID file it could never be stopped
            raise
        return process.pid

    def adopt(self, process_id: int) -> None:
        """Record a running process as this daemon."""
        write_durably(
            self._pid_path, f"{process_id} {_read_start_time(process_id) or 'ended'}\n".encode()
        )

    async def wait_until(self, is_ready: Callable[[], Awaitable[bool]], timeout_s: float) -> None:
        """Poll `is_ready`. Raise `start-failed` or `disk-full` on exit or timeout."""
        deadline = time.monotonic() + timeout_s
        while not await is_ready():
            if not self.is_alive():
                raise build_start_error(
                    f"{self.name} stopped while starting", self.read_log_tail(), self.log_path
                )
            if time.monotonic() > deadline:
                summary = f"{self.name} did not respond within {timeout_s:g} s"
                raise build_start_error(summary, self.read_log_tail(), self.log_path)
            await asyncio.sleep(_POLL_INTERVAL_S)

    def send_signal(self, signal_number: int) -> None:
        """Send a signal to the daemon, if it is running."""
        if (process_id := self.get_process_id()) is not None:
            with suppress(ProcessLookupError):
                os.kill(process_id, signal_number)

    async def stop(self, signal_number: int = signal.SIGTERM, grace_s: float = 20) -> None:
        """Signal the daemon if it is running, and kill its process group after `grace_s`."""
        if (process_id := self.get_process_id()) is not None:
            with suppress(ProcessLookupError):
                os.kill(process_id, signal_number)
                if not await self._wait_for_exit(grace_s):
                    os.killpg(process_id, signal.SIGKILL)
            if not await self._wait_for_exit(_KILL_TIMEOUT_S):
                raise Unavailable(
                    "stop-failed",
                    f"{self.name} (process {process_id}) survived SIGKILL, so it is probably "
                    f"blocked on I/O. Check the disk that holds {self.directory}.",
                )
        self._pid_path.unlink(missing_ok=True)

    def read_log_tail(self) -> str:
        with self.log_path.open("rb") as log:
            log.seek(max(0, self.log_path.stat().st_size - _TAIL_BYTES))
            lines = log.read().decode(errors="replace").strip().splitlines()
        return "\n".join(lines[-_TAIL_LINES:])

    async def _wait_for_exit(self, timeout_s: float) -> bool:
        deadline = time.monotonic() + timeout_s
        while self.is_alive():
            if time.monotonic() > deadline:
                return False
            await asyncio.sleep(_POLL_INTERVAL_S)
        return True


def build_start_error(summary: str, output: str, path: Path) -> Unavailable:
    """Build the error for a failed start from the program's `output` and its log or data `path`."""
    directory = (
        path if path.is_dir() else next(parent for parent in path.parents if parent.exists())
    )
    # A program on a full disk may be unable to log that error.
    if "No space left" in output or psutil.disk_usage(str(directory)).free < 2**20:
        return Unavailable(
            "disk-full",
            f"{summary}: the disk that holds {directory} is full. "
            "Free some space, or set PLACET_HOME to a directory on another disk.",
        )
    return Unavailable(
        "start-failed", f"{summary}:\n{output}\nSee {path}, then run `placet up` again."
    )


def _read_start_time(process_id: int) -> str | None:
    """Return a live process's start time, in a form that clock adjustments do not affect."""
    try:
        if sys.platform != "linux":
            process = psutil.Process(process_id)
            return None if process.status() == psutil.STATUS_ZOMBIE else str(process.create_time())
        fields = Path(f"/proc/{process_id}/stat").read_bytes().rpartition(b")")[2].split()
        state, thread_count, start_ticks = fields[0], int(fields[17]), int(fields[19])
        boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except psutil.Error, OSError:
        return None
    # The main thread becomes a zombie before the other threads release their ports and files.
    return None if state in (b"Z", b"X") and thread_count <= 1 else f"{boot_id}/{start_ticks}"
