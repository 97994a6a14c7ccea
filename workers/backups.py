"""Wires backup, restore and acknowledgement, which run beside or instead of the server."""

import shutil
from collections.abc import AsyncGenerator, Generator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

import asyncpg
from filelock import FileLock, Timeout
from temporalio.service import RPCError, RPCStatusCode

from ..adapters.backup.archive import BackupManifest, unpack_archive
from ..adapters.backup.encryption import DecryptionKey, EncryptionKey, open_decrypted
from ..adapters.config.settings import Settings
from ..adapters.ledger.local_state import LocalLedgerState
from ..adapters.secret_files import load_or_create_key
from ..adapters.stack.database import migrate_database, open_ledger
from ..adapters.stack.services import Stack, get_stack_status, start_stack, stop_stack
from ..adapters.temporal import client as temporal
from ..domain.core.home_files import LOCK_FILE
from ..domain.errors import BadInput, Unavailable, WrongState
from ..services.backup import create, restore_acknowledgement
from ..services.backup import restore as restoring
from ..services.transparency.rollback import detect_rollback
from ..workflows.policies import get_control_queue


async def create_backup(
    settings: Settings, file: Path, key: EncryptionKey | None
) -> BackupManifest:
    """Write a backup to `file`, encrypted to `key` unless that is None."""
    if not LocalLedgerState(settings.home).high_water_mark_file.exists():
        raise BadInput(
            "home-unused", f"Placet has never run in {settings.home}. Check PLACET_HOME."
        )
    with _translate_errors(), _lock_scratch_directory(settings.home) as scratch_directory:
        async with (
            _ensure_stack_running(settings) as stack,
            open_ledger(stack.database_url) as ledger,
        ):
            return await create.write_backup_file(
                ledger, settings.home, file, key, scratch_directory
            )


async def restore_backup(
    settings: Settings, file: Path, key: DecryptionKey | None = None, *, home_only: bool = False
) -> restoring.RestoreReport:
    """Restore `file`, decrypted with `key`. The home then starts only after `acknowledge`."""
    with (
        _translate_errors(),
        _lock_home(settings),
        _lock_scratch_directory(settings.home) as unpacked,
    ):
        with open_decrypted(file, key, unpacked) as archive:
            manifest = unpack_archive(archive, file, unpacked)
        async with _ensure_stack_running(settings) as stack:
            await migrate_database(stack)
            async with open_ledger(stack.owner_database_url) as ledger:
                return await restoring.restore_from_archive(
                    ledger, settings.home, unpacked, manifest, home_only=home_only
                )


async def acknowledge_restore(
    settings: Settings,
) -> restore_acknowledgement.AcknowledgementReport | None:
    """Return None, and change nothing, if the ledger has not been rolled back."""
    local_state = LocalLedgerState(settings.home)
    with _translate_errors(), _lock_home(settings):
        async with _ensure_stack_running(settings) as stack:
            await migrate_database(stack)
            async with open_ledger(stack.database_url) as ledger:
                if (rollback := await detect_rollback(ledger, local_state)) is None:
                    return None
                return await restore_acknowledgement.acknowledge_rollback(
                    ledger,
                    local_state,
                    rollback,
                    lambda: _terminate_workflows(settings, stack, ledger.id),
                )


async def _terminate_workflows(settings: Settings, stack: Stack, ledger_id: str) -> None:
    """The workflows depend on events that were rolled back. Open work restarts from the ledger."""
    key = load_or_create_key(settings.home, "temporal")
    client = await temporal.connect(
        stack.temporal_address, settings.temporal_namespace, key, "restore"
    )
    query = f"TaskQueue = '{get_control_queue(ledger_id)}' AND ExecutionStatus = 'Running'"
    for running in [workflow async for workflow in client.list_workflows(query)]:
        try:
            await client.get_workflow_handle(running.id, run_id=running.run_id).terminate()
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:  # the list lags a little
                raise


@asynccontextmanager
async def _ensure_stack_running(settings: Settings) -> AsyncGenerator[Stack]:
    """Stops the embedded services again if they were down, unless a server has come to use them."""
    were_down = all(service.state != "running" for service in get_stack_status(settings))
    try:
        yield await start_stack(settings)
    finally:
        if were_down:
            with suppress(WrongState), _lock_home(settings):
                await stop_stack(settings)


@contextmanager
def _lock_home(settings: Settings) -> Generator[None]:
    """Hold the server's lock file, so that no server starts meanwhile."""
    settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        lock = FileLock(settings.home / LOCK_FILE, is_singleton=True).acquire(timeout=1)
    except Timeout:
        raise WrongState(
            "already-running", "Placet is running in this home. Run `placet down` first."
        ) from None
    with lock:
        yield


@contextmanager
def _lock_scratch_directory(home: Path) -> Generator[Path]:
    """Yield an empty directory in `home` that one backup or restore uses at a time."""
    directory = home / "backup-scratch"
    try:
        lock = FileLock(home / "backup.lock").acquire(timeout=1)
    except Timeout:
        raise WrongState(
            "backup-running", f"Another backup or restore is running in {home}. Wait for it to end."
        ) from None
    with lock:
        shutil.rmtree(directory, ignore_errors=True)  # left by a process that was killed
        directory.mkdir(mode=0o700)
        try:
            yield directory
        finally:
            shutil.rmtree(directory)


@contextmanager
def _translate_errors() -> Generator[None]:
    try:
        yield
    except OSError as error:
        prefix = f"{error.filename}: " if error.filename else ""
        raise Unavailable(
            "file-unusable", f"{prefix}{error.strerror}. Fix that, and run this again."
        ) from None
    except asyncpg.PostgresError as error:
        raise Unavailable(
            "database-refused",
            f"Postgres refused: {error.args[0]}. Check PLACET_DATABASE_URL, and that "
            "PLACET_OWNER_DATABASE_URL names the owner of Placet's tables.",
        ) from None
    except RPCError as error:
        raise Unavailable(
            "temporal-refused",
            f"Temporal answered {error.status.name}. Check PLACET_TEMPORAL_NAMESPACE, "
            "and run this again.",
        ) from None
