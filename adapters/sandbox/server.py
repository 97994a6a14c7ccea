"""An HTTP server in a sandbox, reached through a unix socket in a private directory."""

import asyncio
import os
import shutil
import signal
import socket
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import Any, Self, cast

import aiohttp
import orjson

from ...domain.errors import Unavailable
from .interface import Confinement, Sandbox

START_TIMEOUT_S = 600

_RELAY = Path(__file__).with_name("relay.py")
_POLL_INTERVAL_S = 0.01
_HEALTH_TIMEOUT = aiohttp.ClientTimeout(total=30)
_OUTPUT_TAIL_BYTES = 600
# A runtime inherits only the user's accelerator selection: no proxy settings and no API keys.
_INHERITED_VARIABLES = (
    *("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"),
    *("GGML_VK_VISIBLE_DEVICES", "HSA_OVERRIDE_GFX_VERSION"),
)


class SandboxedServer:
    """As a context manager, it closes on an exception and otherwise keeps running."""

    def __init__(self, display_name: str, sandbox: Sandbox) -> None:
        self.display_name = display_name
        # Not under TMPDIR, which may be too long for a socket's path.
        self.directory = Path(tempfile.mkdtemp(prefix="placet-", dir="/tmp")).resolve()
        self.socket = self.directory / "server.sock"
        self.port = _find_free_port()
        # A reused connection occasionally drops a stream, and a new one costs microseconds.
        connector = aiohttp.UnixConnector(str(self.socket), force_close=True, limit=0)
        self.http = aiohttp.ClientSession(
            "http://localhost",
            connector=connector,
            timeout=aiohttp.ClientTimeout(),
            headers={"Content-Type": "application/json"},
        )
        self._sandbox = sandbox
        self._confinement = Confinement()
        self._process: asyncio.subprocess.Process | None = None
        self._drain_task: asyncio.Task[None] | None = None
        self._output_tail: bytes | None = b""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, _: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is not None:
            await self.close()

    @property
    def process_id(self) -> int:
        return cast(asyncio.subprocess.Process, self._process).pid

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.returncode is None

    async def start(
        self,
        command: Sequence[str],
        *,
        listens_on_port: bool,
        ready_path: str,
        readable: Sequence[Path],
        writable: Sequence[Path] = (),
        environment: Mapping[str, str] | None = None,
    ) -> None:
        """Start `command`, and return once a GET of `ready_path` succeeds."""
        if listens_on_port:
            relay = [sys.executable, "-I", "-S", str(_RELAY), str(self.socket), str(self.port)]
            command, readable = [*relay, *command], [*readable, _RELAY]
        inherited = {name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ}
        private = {"HOME": str(self.directory), "TMPDIR": str(self.directory)}
        self._confinement = Confinement(
            readable=readable,
            writable=[self.directory, *writable],
            environment={**inherited, **private, **(environment or {})},
            accelerators=True,
            private_loopback=listens_on_port,
        )
        self._process = await self._sandbox.start(command, self._confinement)
        self._drain_task = asyncio.create_task(self._drain_output(self._process))
        try:
            async with asyncio.timeout(START_TIMEOUT_S):
                while await self.get_json(ready_path) is None:
                    if self._drain_task.done():
                        raise self.build_startup_error(
                            f"it exited with status {await self._process.wait()}"
                        )
                    await asyncio.wait([self._drain_task], timeout=_POLL_INTERVAL_S)
        except TimeoutError:
            raise self.build_startup_error(
                f"it did not respond within {START_TIMEOUT_S} s"
            ) from None

    async def get_json(self, path: str) -> Any | None:
        """Return the JSON at `path`, or `None` if the request fails."""
        try:
            async with self.http.get(path, timeout=_HEALTH_TIMEOUT) as response:
                return orjson.loads(await response.read()) if response.ok else None
        except aiohttp.ClientError, TimeoutError, orjson.JSONDecodeError:
            return None

    def build_startup_error(self, cause: str) -> Unavailable:
        """Build a startup error, quoting the server's output if it has received no prompt."""
        lines = (self._output_tail or b"").decode(errors="replace").splitlines()[-4:]
        quoted = "".join(f"\n  {line}" for line in lines if line.isprintable())
        return Unavailable(
            "runtime-failed",
            f"{self.display_name} did not start: {cause}. If memory is low, add the model with a "
            "smaller --context; if the model is not supported, with another --runtime."
            + (f" Its last output was:{quoted}" if quoted else ""),
        )

    def stop_capturing_output(self) -> None:
        """Discard all output. Call this before the first prompt, which the output may quote."""
        self._output_tail = None

    async def is_isolated(self) -> bool:
        return (
            self.is_running
            and await self._sandbox.run_self_test(self._confinement)
            and self._sandbox.is_confined(self.process_id)
        )

    async def close(self) -> None:
        """Kill the process tree and wait for it to exit. A server has no state to save."""
        try:
            if self._drain_task is not None and not self._drain_task.done():
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self.process_id, signal.SIGKILL)
                await asyncio.wait([self._drain_task])
        finally:
            shutil.rmtree(self.directory, ignore_errors=True)
            await self.http.close()

    async def _drain_output(self, process: asyncio.subprocess.Process) -> None:
        """Read the output until the last process that holds the pipe exits."""
        while output := await cast(asyncio.StreamReader, process.stdout).read(2**16):
            if self._output_tail is not None:
                self._output_tail = (self._output_tail + output)[-_OUTPUT_TAIL_BYTES:]
        await process.wait()


def _find_free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
