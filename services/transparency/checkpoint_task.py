"""Signs a checkpoint soon after each commit, and once more at shutdown."""

import asyncio
from contextlib import suppress

from ...adapters.ledger.integrity_guard import IntegrityCheckedLedger
from .checkpoint_signer import CheckpointSigner

IDLE_CHECK_INTERVAL_S = 60
LAST_CHECKPOINT_TIMEOUT_S = 2


async def sign_after_commit(signer: CheckpointSigner, ledger: IntegrityCheckedLedger) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(IDLE_CHECK_INTERVAL_S):
            await ledger.commit_event.wait()
    ledger.commit_event.clear()
    await signer.sign_checkpoint()


async def sign_when_cancelled(signer: CheckpointSigner) -> None:
    try:
        await asyncio.Event().wait()
    finally:
        await asyncio.wait_for(signer.sign_checkpoint(), LAST_CHECKPOINT_TIMEOUT_S)
