"""A home's embedded Postgres, on a unix socket in a directory private to the home's owner."""

import asyncio
import os
import re
import secrets
import shutil
import signal
import stat
import sys
import tempfile
from asyncio.subprocess import DEVNULL, PIPE
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import asyncpg
import psutil

from ...domain.errors import Unavailable
from .daemon import Daemon, build_start_error

SUPERUSER, OWNER_ROLE, APPLICATION_ROLE = "placet_admin", "placet_owner", "placet_app"
DATABASE = "placet"

_PORT = 5432  # only part of the socket's file name
_SOCKET_NAME = f".s.PGSQL.{_PORT}"
# macOS limits a socket path to 103 bytes, and clients split a host list at commas.
_USABLE_SOCKET_PATH = re.compile(r"[\w /.@+-]{1,103}", re.ASCII)
_START_TIMEOUT_S = 120  # includes crash recovery
_ORPHAN_TIMEOUT_S = 15
_ENVIRONMENT = {"PATH": "/usr/bin:/bin", "LC_ALL": "C", "TZ": "UTC"}
_SETTINGS = {
    "listen_addresses": "",
    "port": _PORT,
    "synchronous_commit": "on",
    "fsync": "on",
    "max_connections": 200,
    "jit": "off",  # compilation costs more than any of Placet's queries
    "log_error_verbosity": "terse",  # error details quote rows
    "log_checkpoints": "off",
}


class Postgres:
    """Callers hold the stack lock around `start` and `stop`. `directory` must be private."""

    def __init__(self, directory: Path) -> None:
        self.daemon = Daemon("postgres", directory)
        self._root = directory / "postgres"
        self._pgdata = self._root / "data"
        self._socket_link = directory / "postgres.socket"

    def build_url(self, role: str, database: str = DATABASE) -> str:
        host = quote(str(self._get_socket_directory()))
        return f"postgresql://{role}@/{database}?host={host}&port={_PORT}&sslmode=disable"

    def is_running(self) -> bool:
        """Return whether the server runs. Recover a lost PID file from `postmaster.pid`."""
        if not self.daemon.is_alive():
            with suppress(OSError, ValueError, psutil.Error):
                process_id = int((self._pgdata / "postmaster.pid").read_text().partition("\n")[0])
                if psutil.Process(process_id).cmdline()[1:3] == ["-D", str(self._pgdata)]:
                    self.daemon.adopt(process_id)
        return self.daemon.is_alive()

    async def start(self, prefix: Path) -> None:
        """Start the server, and return once the roles and the database exist."""
        # A /tmp cleaner may have deleted a running server's socket.
        if not self.is_running() or not (self._get_socket_directory() / _SOCKET_NAME).exists():
            await self.daemon.stop(signal.SIGINT)
            self._root.mkdir(mode=0o700, exist_ok=True)
            self._create_socket_directory()
            if not self._pgdata.exists():
                await self._initialize(prefix)
            await self._launch(prefix)
        await self.daemon.wait_until(self._accepts_connections, _START_TIMEOUT_S)
        await self._provision()

    async def stop(self) -> None:
        if self.is_running():
            await self.daemon.stop(signal.SIGINT)  # fast shutdown: does not wait for clients
        if self._socket_link.is_symlink():
            socket_directory = self._socket_link.readlink()
            with suppress(OSError):
                if _is_private(socket_directory.parent):
                    socket_directory.rmdir()
                    socket_directory.parent.rmdir()

    def _get_socket_directory(self) -> Path:
        if _USABLE_SOCKET_PATH.fullmatch(str(self._root / _SOCKET_NAME)):
            return self._root
        link = self._socket_link
        return link.readlink() if link.is_symlink() else self._root

    def _create_socket_directory(self) -> None:
        """Create a short socket directory if needed, reusing its last path so clients reconnect."""
        if _USABLE_SOCKET_PATH.fullmatch(str(self._root / _SOCKET_NAME)):
            return
        link = self._socket_link
        if link.is_symlink():
            with suppress(OSError):
                link.readlink().parent.mkdir(mode=0o700)
        if not link.is_symlink() or not _is_private(link.readlink().parent):
            link.unlink(missing_ok=True)
            link.symlink_to(Path(tempfile.mkdtemp(prefix="placet-", dir="/tmp"), "postgres"))
        link.readlink().mkdir(mode=0o700, exist_ok=True)

    def _build_command(self, program: Path, *arguments: str) -> list[str]:
        if os.geteuid() != 0:
            return [str(program), *arguments]
        if sys.platform != "linux":
            raise Unavailable(
                "root-refused", "Postgres cannot run as root. Run Placet without sudo."
            )
        script = Path(__file__).with_name("drop_privileges.py")
        paths = {str(self._root), str(self._get_socket_directory())}
        return [sys.executable, "-I", "-S", str(script), *paths, "--", str(program), *arguments]

    async def _initialize(self, prefix: Path) -> None:
        for abandoned in self._root.glob("partial-*"):
            shutil.rmtree(abandoned, ignore_errors=True)
        # Use a unique name, because the `initdb` of a killed command may still be running.
        partial = self._root / f"partial-{secrets.token_hex(4)}"
        command = self._build_command(
            prefix / "bin" / "initdb",
            *("--pgdata", str(partial), "--username", SUPERUSER, "--no-instructions"),
            *("--auth-local=trust", "--auth-host=reject", "--encoding=UTF8", "--locale=C"),
            *("--locale-provider=builtin", "--builtin-locale=C.UTF-8"),
            # The default is a file in /dev/shm, outside the private directory.
            *("--set", "dynamic_shared_memory_type=mmap"),
        )
        initdb = await asyncio.create_subprocess_exec(
            *command, cwd="/", env=_ENVIRONMENT, stdout=DEVNULL, stderr=PIPE
        )
        try:
            _, errors = await initdb.communicate()
        except asyncio.CancelledError:
            with suppress(ProcessLookupError):
                initdb.terminate()  # it terminates its own children
            await initdb.wait()
            raise
        if initdb.returncode != 0:
            output = errors.decode(errors="replace").strip()
            raise build_start_error("Postgres could not create its database", output, self._root)
        partial.rename(self._pgdata)

    async def _launch(self, prefix: Path) -> None:
        settings = {**_SETTINGS, "unix_socket_directories": self._get_socket_directory()}
        options = [f"--{name}={value}" for name, value in settings.items()]
        command = self._build_command(
            prefix / "bin" / "postgres", "-D", str(self._pgdata), *options
        )
        deadline = asyncio.get_running_loop().time() + _ORPHAN_TIMEOUT_S
        while True:
            # Postgres would honour these lock files if another process has reused the PID. Its
            # shared memory check still protects the data while a killed server's children exit.
            (self._pgdata / "postmaster.pid").unlink(missing_ok=True)
            (self._get_socket_directory() / f"{_SOCKET_NAME}.lock").unlink(missing_ok=True)
            self.daemon.start(command, _ENVIRONMENT)
            try:
                return await self.daemon.wait_until(self._accepts_connections, _START_TIMEOUT_S)
            except Unavailable:
                has_orphans = "is still in use" in self.daemon.read_log_tail()
                is_timed_out = asyncio.get_running_loop().time() > deadline
                if self.daemon.is_alive() or not has_orphans or is_timed_out:
                    raise

    async def _accepts_connections(self) -> bool:
        try:
            connection = await asyncpg.connect(self.build_url(SUPERUSER, "postgres"), timeout=10)
        except OSError, asyncpg.PostgresError:
            return False
        await connection.close()
        return True

    async def _provision(self) -> None:
        connection = await asyncpg.connect(self.build_url(SUPERUSER, "postgres"))
        try:
            for role in (OWNER_ROLE, APPLICATION_ROLE):
                if not await connection.fetchval("SELECT to_regrole($1) IS NOT NULL", role):
                    await connection.execute(f"CREATE ROLE {role} LOGIN")
            if not await connection.fetchval(
                "SELECT 1 FROM pg_database WHERE datname = $1", DATABASE
            ):
                await connection.execute(f"CREATE DATABASE {DATABASE} OWNER {OWNER_ROLE}")
        except asyncpg.PostgresError as error:
            summary = "Postgres could not create its database"
            raise build_start_error(summary, str(error), self.daemon.log_path) from None
        finally:
            await connection.close()


def _is_private(directory: Path) -> bool:
    """Return whether only this user can access `directory`. Anyone can recreate it in /tmp."""
    try:
        info = directory.lstat()
    except FileNotFoundError:
        return False
    return stat.S_ISDIR(info.st_mode) and info.st_uid == os.geteuid() and not info.st_mode & 0o77
