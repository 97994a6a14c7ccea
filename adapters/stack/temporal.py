"""A home's embedded Temporal development server, on loopback."""

import asyncio
import random
import socket
from contextlib import suppress
from pathlib import Path

import psutil

from ...domain.errors import Unavailable
from ..files import write_durably
from .daemon import Daemon

_HOST = "127.0.0.1"
# Clients keep the address across a crash, so the port must be outside the ephemeral range, where an
# outgoing connection could take it.
_PORTS = range(12_000, 20_000)
_START_TIMEOUT_S = 90
_RESPONSE_TIMEOUT_S = 20
_START_ATTEMPTS = 3
_COMMAND = ("server", "start-dev")
_FLAGS = (
    *("--ip", _HOST, "--headless", "--disable-config-env", "--disable-config-file"),
    # Relative to the daemon's directory: it goes into a URL, and a home's path may need escaping.
    *("--db-filename", "temporal.db", "--sqlite-pragma", "journal_mode=WAL"),
    *("--dynamic-config-value", "history.transferProcessorMaxPollRPS=1000"),
)


class Temporal:
    """Callers hold the stack lock around `start` and `stop`."""

    def __init__(self, directory: Path) -> None:
        self.daemon = Daemon("temporal", directory)
        self._port_file = directory / "temporal.port"

    @property
    def address(self) -> str:
        return f"{_HOST}:{self._read_port()}"

    def is_running(self) -> bool:
        """Return whether the server runs. Adopt one whose parent died before recording its PID."""
        if not self.daemon.is_alive():
            for process in psutil.process_iter(["cmdline", "cwd"]):
                is_server = (process.info["cmdline"] or [])[1:3] == list(_COMMAND)
                if is_server and process.info["cwd"] == str(self.daemon.directory):
                    self.daemon.adopt(process.pid)
        return self.daemon.is_alive()

    async def start(self, prefix: Path, namespace: str) -> None:
        """Start the server, on its previous port if free, and return once it serves `namespace`."""
        if self.is_running() and await self._is_serving(namespace):
            return
        # Another program may take one of its ports between selection and the server's bind.
        for attempts_left in reversed(range(_START_ATTEMPTS)):
            await self.stop()
            self._launch(prefix, namespace)
            try:
                await self.daemon.wait_until(lambda: self._is_serving(namespace), _START_TIMEOUT_S)
                return
            except Unavailable:
                if self.daemon.is_alive() or not attempts_left:
                    raise

    async def stop(self) -> None:
        if self.is_running():
            # It would wait for its clients' long polls, and all accepted writes are already on
            # disk.
            await self.daemon.stop(grace_s=2)

    def _launch(self, prefix: Path, namespace: str) -> None:
        port = _find_free_port(preferred=self._read_port())
        # Replaced atomically: a failed write must not lose the port that clients are using.
        write_durably(self._port_file, f"{port}\n".encode())
        program = str(prefix / "bin" / "temporal")
        self.daemon.start(
            [program, *_COMMAND, *_FLAGS, f"--port={port}", f"--namespace={namespace}"],
            {"HOME": str(self.daemon.directory), "TEMPORAL_VERSION_CHECK_DISABLED": "1"},
        )

    def _read_port(self) -> int:
        try:
            return int(self._port_file.read_text(encoding="utf-8-sig"))
        except FileNotFoundError, ValueError:
            return 0

    async def _is_serving(self, namespace: str) -> bool:
        # Another home's server could be listening on the port.
        if not self._is_listening():
            return False
        from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
        from temporalio.service import ConnectConfig, RPCError, ServiceClient

        try:
            async with asyncio.timeout(_RESPONSE_TIMEOUT_S):
                client = await ServiceClient.connect(ConnectConfig(self.address, identity="placet"))
                request = DescribeNamespaceRequest(namespace=namespace)
                await client.workflow_service.describe_namespace(request)
        except RuntimeError, RPCError, TimeoutError:
            return False
        return True

    def _is_listening(self) -> bool:
        if (process_id := self.daemon.get_process_id()) is None:
            return False
        try:
            sockets = psutil.Process(process_id).net_connections("tcp4")
        except psutil.Error:
            return False
        address = (_HOST, self._read_port())
        return any(sock.status == psutil.CONN_LISTEN and sock.laddr == address for sock in sockets)


def _find_free_port(preferred: int) -> int:
    random_ports = random.sample(_PORTS, 100)
    for port in [preferred, *random_ports] if preferred else random_ports:
        with suppress(OSError, OverflowError), socket.socket() as probe:
            # Match the server's option, so that the last run's closing connections do not block it.
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((_HOST, port))
            return port
    raise Unavailable(
        "port-taken",
        f"No port from {_PORTS.start} to {_PORTS.stop} is free for Temporal. "
        "Free one, or set PLACET_TEMPORAL_ADDRESS.",
    )
