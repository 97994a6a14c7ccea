"""Supervise control and one agent as a service manager would, and kill their processes."""

import asyncio
import time
from contextlib import suppress

import psutil
from filelock import AsyncFileLock

from placet.adapters.stack.services import get_stack_directory, get_stack_status
from placet.client.discovery import find_server_url
from support.processes import PLACET_COMMAND, build_environment, run_placet
from support.stack import has_ended, make_embedded_settings, wait_until

KILL_TARGETS = ("server", "agent", "postgres", "temporal")
START_TIMEOUT_S = 180
STOP_TIMEOUT_S = 60


class HostProcess:
    """The foreground Placet process of one home, which is restarted whenever it exits."""

    def __init__(self, home):
        home.mkdir(mode=0o700, exist_ok=True)
        self.home = home
        self.environment = build_environment(home)
        self.url = self.process = self._supervisor_task = None
        self.host_id = self.started_at = None

    async def start(self, *initial_arguments):
        self._supervisor_task = asyncio.create_task(self._supervise(initial_arguments))
        self.url = await wait_until(lambda: find_server_url(self.home), START_TIMEOUT_S)

    async def run_cli(self, *arguments):
        return await run_placet(self.environment, *arguments)

    async def stop(self):
        if self._supervisor_task:
            self._supervisor_task.cancel()
            await asyncio.gather(self._supervisor_task, return_exceptions=True)
        if self.process and self.process.returncode is None:
            self.process.terminate()
            with suppress(TimeoutError):  # it is then reported as leaked
                await asyncio.wait_for(self.process.wait(), STOP_TIMEOUT_S)
        await self.run_cli("down")

    async def _supervise(self, arguments):
        while True:
            self.started_at = time.time()
            with (self.home / "server.log").open("ab") as log:
                self.process = await asyncio.create_subprocess_exec(
                    *PLACET_COMMAND,
                    *arguments,
                    "--foreground",
                    env=self.environment,
                    stdout=log,
                    stderr=log,
                )
            await self.process.wait()
            arguments = ("up",)


class Cluster:
    def __init__(self, directory):
        self.control = HostProcess(directory / "control")
        self.agent = HostProcess(directory / "agent")
        self._settings = make_embedded_settings(self.control.home)
        self._tracked_processes = set()  # `psutil.Process` never signals a reused PID

    def is_running(self):
        is_ready = find_server_url(self.control.home) and find_server_url(self.agent.home)
        return is_ready and len(self._find_running_processes()) == len(KILL_TARGETS)

    async def kill(self, target, *, with_children=False):
        """Send SIGKILL to `target` as soon as its process exists, even if it is not ready."""
        while True:
            process = await wait_until(
                lambda: self._find_running_processes().get(target), START_TIMEOUT_S
            )
            self._track_processes()
            with suppress(psutil.NoSuchProcess):
                children = process.children(recursive=True) if with_children else []
                process.kill()
                break
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.kill()
        await wait_until(lambda: has_ended(process))

    async def delete_temporal_state(self):
        directory = get_stack_directory(self._settings)
        while True:
            async with AsyncFileLock(directory / "lock"):  # prevents a concurrent restart
                if "temporal" in self._find_running_processes():
                    await self.kill("temporal")
                    (directory / "temporal.db").unlink()
                    for journal in directory.glob("temporal.db-*"):
                        journal.unlink()
                    return
            await wait_until(lambda: "temporal" in self._find_running_processes(), START_TIMEOUT_S)

    async def stop(self):
        """Stop both hosts gracefully. Kill any leaked processes, and return their descriptions."""
        self._track_processes()
        await self.agent.stop()
        await self.control.stop()
        with suppress(AssertionError):
            await wait_until(lambda: all(map(has_ended, self._tracked_processes)), 5)
        leaked_processes = []
        for process in self._tracked_processes:
            with suppress(psutil.NoSuchProcess):
                if not has_ended(process):
                    leaked_processes.append(f"{process.pid} {' '.join(process.cmdline())[:100]}")
                    process.kill()
        return leaked_processes

    def _find_running_processes(self):
        process_ids = {
            service.name: service.process_id for service in get_stack_status(self._settings)
        }
        for name, host in (("server", self.control), ("agent", self.agent)):
            if host.process and host.process.returncode is None:
                process_ids[name] = host.process.pid
        processes = {}
        for name, process_id in process_ids.items():
            with suppress(psutil.NoSuchProcess):
                if process_id and not has_ended(process := psutil.Process(process_id)):
                    processes[name] = process
        return processes

    def _track_processes(self):
        """Record this run's process trees, because an orphan cannot be traced to its parent."""
        for process in self._find_running_processes().values():
            with suppress(psutil.NoSuchProcess):
                self._tracked_processes |= {process, *process.children(recursive=True)}
