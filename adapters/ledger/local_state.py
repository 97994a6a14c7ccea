"""Ledger state that a home stores outside the database, where a restore cannot roll it back."""

import re
import secrets
from pathlib import Path
from typing import NamedTuple

from pydantic import Field, ValidationError

from ...domain.core.records import Record
from ...domain.errors import Unavailable
from ...domain.transparency.carryover import Carryover
from ...domain.transparency.rollback_events import IntegrityFailure, RestoreAcknowledged
from ..files import write_durably

_MARK_PATTERN = re.compile(rb"(\w+) (\d{20})\n")

_FAILURE_MESSAGES = {
    IntegrityFailure.RESTORED: (
        "This ledger was restored from a backup, and lacks whatever came after it"
    ),
    IntegrityFailure.SHORTENED: (
        "The ledger has gone back: it lacks events that this home committed"
    ),
    IntegrityFailure.REWRITTEN: (
        "The ledger's events are not those of the checkpoint that this home kept"
    ),
    IntegrityFailure.REPLACED: "The database is empty, or holds another ledger than this home's",
    IntegrityFailure.FOREIGN: "The ledger holds an event that this home did not write",
    IntegrityFailure.OUTDATED: (
        "The ledger lacks events of the latest checkpoint in audit.publish_folder"
    ),
    IntegrityFailure.UNWITNESSED: (
        "This home has no readable record of the size of the database's ledger"
    ),
}


class HighWaterMark(NamedTuple):
    """The ledger's event count when a commit last returned."""

    ledger: str
    size: int

    def to_bytes(self) -> bytes:
        """Encode the mark at a fixed length, so that it can be overwritten in place."""
        return f"{self.ledger} {self.size:020}\n".encode()


class RollbackRecord(Record):
    """An integrity failure that no operator has acknowledged yet."""

    id: str = Field(default_factory=lambda: secrets.token_hex(8))
    event: RestoreAcknowledged  # appended on acknowledgement
    restoring: bool = False  # `placet restore FILE` has started and not finished
    carryover: Carryover = Carryover()  # from the ledger that `placet restore FILE` replaced

    def build_error(self) -> Unavailable:
        if self.restoring:
            return Unavailable(
                "restore-unfinished", "A restore stopped half-way. Run `placet restore FILE` again."
            )
        failure = self.event.breach
        if failure is IntegrityFailure.FOREIGN:
            return Unavailable(
                "ledger-forged",
                f"{_FAILURE_MESSAGES[failure]}, at index {self.event.events}. Someone has written "
                "to the database directly. Restore a backup or, to accept that event, run "
                "`placet down` and `placet restore --acknowledge`.",
            )
        is_restored = failure is IntegrityFailure.RESTORED
        alternative = "" if is_restored else "Point Placet at the right database, or "
        return Unavailable(
            "ledger-rolled-back",
            f"{_FAILURE_MESSAGES[failure]}. Continuing could reuse a spent permit. "
            f"{alternative}{'accept' if alternative else 'Accept'} the loss with `placet down`, "
            "then `placet restore --acknowledge`.",
        )


class LocalLedgerState:
    def __init__(self, home: Path) -> None:
        self.home = home
        self.checkpoint_file = home / "checkpoint"
        self.high_water_mark_file = home / "ledger.mark"
        self.rollback_file = home / "ledger.doubt"

    def read_checkpoint(self) -> str | None:
        """Return the latest signed checkpoint, if any."""
        data = _read_if_exists(self.checkpoint_file)
        return None if data is None else data.decode(errors="replace")

    def read_high_water_mark(self) -> HighWaterMark | None:
        match = _MARK_PATTERN.fullmatch(_read_if_exists(self.high_water_mark_file) or b"")
        return HighWaterMark(match[1].decode(), int(match[2])) if match else None

    def read_rollback_record(self) -> RollbackRecord | None:
        try:
            data = _read_if_exists(self.rollback_file)
            return None if data is None else RollbackRecord.model_validate_json(data)
        except ValidationError:
            return self.create_rollback_record(IntegrityFailure.UNWITNESSED)

    def create_rollback_record(self, failure: IntegrityFailure) -> RollbackRecord:
        ledger_id, event_count = self.read_high_water_mark() or (None, None)
        event = RestoreAcknowledged(
            breach=failure, ledger=ledger_id, events=event_count, checkpoint=self.read_checkpoint()
        )
        return RollbackRecord(event=event)

    def save_rollback_record(self, record: RollbackRecord) -> None:
        write_durably(self.rollback_file, record.model_dump_json().encode())


def _read_if_exists(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None
