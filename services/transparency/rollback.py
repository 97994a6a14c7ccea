"""Detects a database ledger that no longer matches the home's local state."""

from ...adapters.ledger.ledger import Ledger
from ...adapters.ledger.local_state import HighWaterMark, LocalLedgerState, RollbackRecord
from ...adapters.ledger.merkle_tree import MerkleTreeStore
from ...domain.registry.state import REGISTRY, REGISTRY_ID, ControlKeyAdded
from ...domain.transparency.checkpoints import BadCheckpoint, parse_unverified_checkpoint
from ...domain.transparency.key_chain import format_log_origin
from ...domain.transparency.rollback_events import IntegrityFailure
from .published import find_unmatched_checkpoint


async def detect_rollback(ledger: Ledger, state: LocalLedgerState) -> RollbackRecord | None:
    """Return the stored record or a new, unsaved one, which the correct database clears."""
    if rollback := state.read_rollback_record():
        return rollback
    if failure := await _check_local_state(ledger, state):
        return state.create_rollback_record(failure)
    if note := await find_unmatched_checkpoint(ledger, state.home):
        rollback = state.create_rollback_record(IntegrityFailure.OUTDATED)
        event = rollback.event.replace(
            events=parse_unverified_checkpoint(note).size, checkpoint=note
        )
        return rollback.replace(event=event)
    return None


async def find_integrity_failure(ledger: Ledger, mark: HighWaterMark) -> IntegrityFailure | None:
    [(ledger_id, size, has_last)] = await ledger.query(
        "SELECT ledger_id, size, EXISTS (SELECT FROM placet.events WHERE index = $1) "
        "FROM placet.head",
        mark.size - 1,
    )
    if ledger_id != mark.ledger:
        return IntegrityFailure.REPLACED
    return IntegrityFailure.SHORTENED if mark.size and (size < mark.size or not has_last) else None


async def _check_local_state(ledger: Ledger, state: LocalLedgerState) -> IntegrityFailure | None:
    mark, note = state.read_high_water_mark(), state.read_checkpoint()
    if mark is None or (mark.size == 0 and mark.ledger != ledger.id):
        is_used = note is not None or await _has_control_key(ledger)
        return IntegrityFailure.UNWITNESSED if is_used else None
    if failure := await find_integrity_failure(ledger, mark):
        return failure
    if note is None:
        return None
    try:
        checkpoint = parse_unverified_checkpoint(note)
    except BadCheckpoint:
        return IntegrityFailure.UNWITNESSED
    if checkpoint.origin != format_log_origin(ledger.id):
        return IntegrityFailure.REPLACED
    if checkpoint.size > await ledger.get_size():
        return IntegrityFailure.SHORTENED
    frontier = await MerkleTreeStore(ledger).find_frontier(checkpoint)
    return None if frontier else IntegrityFailure.REWRITTEN


async def _has_control_key(ledger: Ledger) -> bool:
    return bool(
        await ledger.query(
            "SELECT FROM placet.events WHERE stream = $1 AND type = $2 LIMIT 1",
            REGISTRY.create_stream(REGISTRY_ID).name,
            ControlKeyAdded.TYPE,
        )
    )
