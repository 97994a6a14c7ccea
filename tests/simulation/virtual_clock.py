"""The only sources of time and randomness, so that a seed determines a run."""

import asyncio
import random
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

START = datetime(2030, 1, 31, 23, tzinfo=UTC)  # an hour before a new day and a new month
DATABASE = "database"

# The name of the host whose process is running, if any.
RUNNING_ON = ContextVar("running_on", default=None)
PROCESS_ID = ContextVar("process_id", default=None)


class VirtualLoop(asyncio.BaseEventLoop):
    """An event loop with no I/O, which jumps to its next timer rather than wait for it."""

    def __init__(self):
        super().__init__()
        self.signal_handlers = {}
        self._elapsed_s = 0.0
        self._selector = SimpleNamespace(select=self._skip)

    def time(self):
        return self._elapsed_s

    def add_signal_handler(self, signal_number, callback):
        self.signal_handlers[signal_number] = callback

    def _skip(self, wait_s):
        if wait_s is None:
            raise RuntimeError("deadlock: no task is runnable and no timer is set")
        self._elapsed_s += wait_s
        return ()

    def _process_events(self, ready):
        pass


class FaultRandom(random.Random):
    """Faults happen only while `faults_enabled`."""

    faults_enabled = True

    def one_in(self, odds):
        return self.random() * odds < 1

    def fault(self, odds):
        return self.faults_enabled and self.one_in(odds)

    def latency_s(self):
        """Return a latency that is occasionally long enough to reorder any operations."""
        return self.uniform(0, 8) if self.fault(12) else self.uniform(0, 0.05)

    async def delay(self):
        await asyncio.sleep(self.latency_s())


class Clocks:
    """Wall clocks, which jump together and drift apart. Timers are monotonic, and do neither."""

    def __init__(self, loop):
        self._loop = loop
        self._latest = START
        self.jumped = timedelta()
        self.skews = {}

    def read(self, clock=None):
        elapsed = timedelta(milliseconds=int(self._loop.time() * 1000))
        moment = START + elapsed + self.jumped + self.skews.get(clock, timedelta())
        self._latest = max(self._latest, moment)
        return moment

    def read_control_time(self):
        return self.read(f"control for {RUNNING_ON.get()}")

    def read_host_time(self):
        return self.read(RUNNING_ON.get())

    def synchronize(self):
        """Set every clock to the latest time that any of them has shown."""
        self.skews.clear()
        self.jumped += max(self._latest - self.read(), timedelta())
