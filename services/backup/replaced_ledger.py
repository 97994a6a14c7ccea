"""Reads revocations, the egress stop and spending from the events that a restore replaces."""

import hmac
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ...adapters.backup import set_aside
from ...adapters.backup.archive import BACKUP_EVENTS_FILE, BackupManifest, read_backup_leaves
from ...adapters.ledger.append_batch import compute_event_mac
from ...adapters.ledger.ledger import PAGE_EVENTS, Ledger
from ...adapters.ledger.local_state import LocalLedgerState
from ...adapters.ledger.merkle_tree import LedgerDamaged, MerkleTreeStore
from ...adapters.ledger.projections import iter_summaries, read_balances
from ...adapters.secret_files import load_or_create_key
from ...domain.audit.findings import MALFORMED_DATA_ERRORS
from ...domain.authority.budgets import SPENT_ACCOUNT_PREFIX, format_spent_account
from ...domain.core.events import decode_event
from ...domain.core.rational import ZERO, Fraction
from ...domain.errors import Unavailable
from ...domain.jobs.events import Status
from ...domain.jobs.stream import JOB
from ...domain.registry.state import REGISTRY, REGISTRY_ID, Registry
from ...domain.transparency.carryover import Carryover
from ...domain.transparency.checkpoints import parse_unverified_checkpoint
from ...domain.transparency.merkle import Frontier
from ..transparency.rollback import detect_rollback

_REGISTRY_STREAM = REGISTRY.create_stream(REGISTRY_ID).name
_SELECT_EVENT_MACS = "SELECT body, seal FROM placet.events WHERE index >= $1 AND index < $2"


async def read_carryover(
    ledger: Ledger, local_state: LocalLedgerState, backup_root: Path, manifest: BackupManifest
) -> Carryover:
    """Return the state to carry over from `ledger` before the backup replaces its events."""
    registry = _fold_registry(body for _, body in await ledger.read_stream_rows(_REGISTRY_STREAM))
    rollback = local_state.read_rollback_record()
    carryover = rollback.carryover if rollback else Carryover()
    if not await _contains_backup(ledger, backup_root, manifest):
        # The backup's history diverges from this ledger, so only revocations carry over.
        carryover = Carryover(
            revoked_keys=carryover.revoked_keys, revoked_hosts=carryover.revoked_hosts
        )
    elif await _is_complete(ledger, local_state):
        registry = (await ledger.load(REGISTRY, REGISTRY_ID)).state
        carryover = Carryover.from_complete_ledger(registry, await _read_spending(ledger))
    return carryover.add_revocations(registry)


def add_set_aside_revocations(carryover: Carryover, home: Path) -> Carryover:
    """Return `carryover` with the revocations in the events that any restore has set aside."""
    for directory in set_aside.list_directories(home):
        if (directory / BACKUP_EVENTS_FILE).exists():
            carryover = carryover.add_revocations(_fold_registry(read_backup_leaves(directory)))
    return carryover


def _fold_registry(bodies: Iterable[bytes]) -> Registry:
    """Skip unreadable events, because damage may be the reason for the restore."""
    registry, stream_name = REGISTRY.initial, _REGISTRY_STREAM.encode()
    for body in bodies:
        if stream_name in body:
            with suppress(Unavailable, *MALFORMED_DATA_ERRORS):
                recorded = decode_event(0, body)
                registry = REGISTRY.evolve(registry, recorded.event, recorded.at)
    return registry


async def _contains_backup(ledger: Ledger, backup_root: Path, manifest: BackupManifest) -> bool:
    """Compare the backup's last event, whose timestamp and command id no other history shares."""
    rows = await ledger.query(
        "SELECT body FROM placet.events WHERE index = $1", manifest.events - 1
    )
    return [body for (body,) in rows] == list(deque(read_backup_leaves(backup_root), maxlen=1))


async def _is_complete(ledger: Ledger, local_state: LocalLedgerState) -> bool:
    """Return whether `ledger` holds every event that the home wrote, unaltered, and no other."""
    if local_state.read_high_water_mark() is None or await detect_rollback(ledger, local_state):
        return False
    signed_size = 0
    if note := local_state.read_checkpoint():
        checkpoint = parse_unverified_checkpoint(note)
        signed_size = checkpoint.size
        try:
            frontier = await MerkleTreeStore(ledger).extend_frontier(Frontier(), signed_size)
        except LedgerDamaged:
            return False
        if frontier.root != checkpoint.root:
            return False

    mac_key, size = load_or_create_key(local_state.home, "seal"), await ledger.get_size()
    for start in range(signed_size, size, PAGE_EVENTS):
        stop = min(start + PAGE_EVENTS, size)
        rows = await ledger.query(_SELECT_EVENT_MACS, start, stop)
        valid_count = sum(
            hmac.compare_digest(mac or b"", compute_event_mac(body, mac_key)) for body, mac in rows
        )
        if valid_count != stop - start:
            return False
    return True


async def _read_spending(ledger: Ledger) -> dict[str, Fraction]:
    """Return the `spent` balances, plus the reservation of each call that was never settled."""
    spent = await read_balances(ledger, f"{SPENT_ACCOUNT_PREFIX} ")
    async for row in iter_summaries(ledger, JOB.name, status=Status.RUNNING):
        job = (await ledger.load(JOB, row.body["id"])).state
        if job and job.claim and job.claimed_at:
            account = format_spent_account(
                job.submitted.currency,
                job.claimed_at,
                job.submission.submitter,
                job.claim.candidate,
            )
            spent[account] = spent.get(account, ZERO) + job.reserved
    return spent
