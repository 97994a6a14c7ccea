"""Reads the ledger's current rules from the database, since the server may refuse to start."""

from filelock import AsyncFileLock

from ...adapters.config.settings import Settings
from ...adapters.ledger.local_state import LocalLedgerState
from ...adapters.stack.database import open_ledger
from ...adapters.stack.services import get_stack_status, start_stack, stop_stack
from ...domain.errors import BadInput
from ...domain.registry.configuration import Rules
from ...domain.registry.state import REGISTRY, REGISTRY_ID


async def read_recorded_rules(settings: Settings) -> Rules:
    """Start the embedded services if they are down, and stop them again afterwards."""
    if not LocalLedgerState(settings.home).high_water_mark_file.exists():
        raise BadInput(
            "home-unused",
            f"{settings.home} has no ledger. Set PLACET_HOME to the home of control.",
        )
    # `placet up` takes the same lock, so no server starts on services that are about to stop.
    async with AsyncFileLock(settings.home / "start.lock"):
        was_stopped = all(service.state != "running" for service in get_stack_status(settings))
        try:
            stack = await start_stack(settings)
            async with open_ledger(stack.database_url) as ledger:
                return (await ledger.load(REGISTRY, REGISTRY_ID)).state.rules
        finally:
            if was_stopped:
                await stop_stack(settings)


async def has_custom_recorded_rules(settings: Settings) -> bool:
    """Return False for a home that has no ledger."""
    has_ledger = LocalLedgerState(settings.home).high_water_mark_file.exists()
    return has_ledger and (await read_recorded_rules(settings)).fingerprint != Rules().fingerprint
