"""Signs checkpoints, each of which must extend the previous one."""

import asyncio

from ...adapters.files import write_durably
from ...adapters.ledger.control_key import rotate_control_key
from ...adapters.ledger.local_state import HighWaterMark
from ...adapters.ledger.merkle_tree import MerkleTreeStore
from ...domain.transparency.checkpoints import Checkpoint, VerifierKey, parse_unverified_checkpoint
from ...domain.transparency.key_chain import format_log_origin
from ...domain.transparency.merkle import Frontier
from ...domain.transparency.rollback_events import IntegrityFailure
from ..control.control import Control
from .rollback import find_integrity_failure


class CheckpointSigner:
    """Caches the frontier of the signed tree, so that each new event is hashed once."""

    def __init__(self, control: Control) -> None:
        self.origin = format_log_origin(control.ledger.id)
        self._control = control
        self._ledger = control.ledger
        self._tree = MerkleTreeStore(control.ledger)
        self._note = control.ledger.local_state.read_checkpoint()
        self._frontier: Frontier | None = None  # of `_note`
        self._lock = asyncio.Lock()

    def get_verifier_key(self) -> str:
        """Return the current checkpoint key as `name+hash+base64`."""
        return str(VerifierKey.from_signer(self.origin, self._control.signer))

    async def get_latest_checkpoint(self) -> str | None:
        """Return the stored checkpoint without querying the database, which may be altered."""
        return self._note

    async def sign_checkpoint(self) -> str:
        """Return a signed note over all events, after writing it durably to the home.

        Raises `Unavailable` if the ledger was rolled back or its new events have a gap.
        """
        # Shielded, so that cancellation cannot release the lock during the file write.
        return await asyncio.shield(self._sign_checkpoint())

    async def rotate_key(self) -> str:
        """Replace control's key with an endorsed one, and return its first checkpoint."""
        async with self._lock:
            self._ledger.raise_if_halted()
            self._control.signer = rotate_control_key(
                self._ledger.local_state.home, self._control.signer
            )
        return await self.sign_checkpoint()

    async def _sign_checkpoint(self) -> str:
        async with self._lock:
            ledger = self._ledger
            ledger.raise_if_halted()
            signed = parse_unverified_checkpoint(self._note) if self._note else None
            mark = HighWaterMark(
                ledger.id, max(ledger.committed_size, signed.size if signed else 0)
            )
            if failure := await find_integrity_failure(ledger, mark):
                ledger.halt(failure)
            await self._control.enrol_key()
            if self._frontier is None:
                self._frontier = await self._tree.find_frontier(signed) if signed else Frontier()
            frontier = self._frontier or ledger.halt(IntegrityFailure.REWRITTEN)
            size = await ledger.get_size()
            await ledger.verify_macs(size)
            if self._note is None or size > frontier.size:
                # Without a checkpoint, the ledger is new or an operator has just accepted it.
                verify_hashes = ledger.verify_leaf_hashes if signed else None
                frontier = await self._tree.extend_frontier(frontier, size, verify_hashes)
                note = Checkpoint(self.origin, size, frontier.root).sign_note(self._control.signer)
                await asyncio.to_thread(
                    write_durably, ledger.local_state.checkpoint_file, note.encode()
                )
                self._note, self._frontier = note, frontier
                ledger.discard_signed_hashes(size)
            return self._note
