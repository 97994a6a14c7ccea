"""Passes batch-related events to `BatchAudit`, without parsing any other event into a record."""

from datetime import datetime

from ..batches.rows import ROW_PAGE
from ..core.events import RecordedEvent
from .batch_checks import BatchAudit
from .differences import Difference, LedgerEntry
from .findings import MALFORMED_DATA_ERRORS
from .historical_state import parse_event

BATCH_EVENTS = frozenset(
    {
        "fact-stored",
        "rows-listed",
        "batch-challenged",
        "batch-ended",
        "consent-granted",
        "consent-revoked",
        "job-submitted",
        "permit-issued",
        "job-ended",
    }
)


class BatchReplay:
    def __init__(self) -> None:
        self._audit = BatchAudit()
        self._rows: set[str] = set()

    def replay(self, entry: LedgerEntry) -> Difference | None:
        """Return the batch violation in `entry`, whose type must be in `BATCH_EVENTS`."""
        try:
            if not self._is_batch_related(entry):
                return None
            at = datetime.fromisoformat(entry.at)
            recorded = RecordedEvent(entry.index, entry.stream, 0, at, "", parse_event(entry))
            code = self._audit.observe(recorded)
        except MALFORMED_DATA_ERRORS:
            return None  # treated as absent, so any event that depends on it is rejected
        message = f"A batch's approval covers only the rows that it listed ({code})."
        return entry.build_difference("refused", message) if code else None

    def _is_batch_related(self, entry: LedgerEntry) -> bool:
        is_row = entry.stream in self._rows
        match entry.type:
            case "job-submitted":
                if is_row := "batch" in entry.data["submission"]:
                    self._rows.add(entry.stream)
                return is_row
            case "permit-issued":
                return is_row
            case "job-ended":
                self._rows.discard(entry.stream)
                return is_row
            case "fact-stored":
                return entry.data["kind"] == ROW_PAGE
            case _:
                return True
