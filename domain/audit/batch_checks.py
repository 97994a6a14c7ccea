"""Verification, from the ledger alone, that a batch's consent covered only its listed rows."""

from ..batches.batch_challenge import BatchChallenge
from ..batches.events import BatchChallenged, BatchEnded, RowsListed
from ..batches.rows import ROW_PAGE, RowList, RowPage
from ..core.canonical import compute_fingerprint
from ..core.events import FactStored, RecordedEvent
from ..jobs.events import JobSubmitted, PermitIssued
from ..registry.state import ConsentGranted, ConsentRevoked


def _hash_row(job: str, digest: str | None) -> bytes:
    return bytes.fromhex(compute_fingerprint([job, digest]))[:16]


class BatchAudit:
    """Checks events in ledger order. It stores 16 bytes per row, and a set per open batch.

    A batch consent's signature, and its permits' compliance with its terms, are verified as for any
    other consent.
    """

    def __init__(self) -> None:
        self._pages: dict[str, bytes] = {}
        self._row_lists: dict[str, RowList] = {}
        self._challenges: dict[str, BatchChallenge] = {}
        self._covered: dict[str, set[bytes]] = {}  # by consent
        self._rows: dict[str, bytes] = {}  # by the stream of each open row

    def observe(self, recorded: RecordedEvent) -> str | None:
        """Process one event, and return the code of its violation, if any."""
        batch_id = recorded.stream.removeprefix("batch/")
        match event := recorded.event:
            case FactStored() if event.kind == ROW_PAGE:
                page = RowPage.model_validate(event.value)
                self._pages[page.fingerprint] = b"".join(
                    map(_hash_row, page.jobs, page.digests, strict=False)
                )
            case RowsListed():
                self._row_lists[batch_id] = event.rows
                self._challenges.pop(batch_id, None)
            case BatchChallenged():
                self._challenges[batch_id] = event.question
            case BatchEnded():
                self._row_lists.pop(batch_id, None)
                self._challenges.pop(batch_id, None)
            case ConsentGranted() if event.consent.terms.batch:
                return self._check_consent(event)
            case ConsentRevoked():
                self._covered.pop(event.consent, None)
            case JobSubmitted(submission=row) if row.batch:
                self._rows[recorded.stream] = _hash_row(row.id, row.content.digest)
            case PermitIssued():
                row = self._rows.get(recorded.stream)
                covered_rows = (self._covered.get(use.consent or "") for use in event.permit.grants)
                if any(rows is not None and row not in rows for rows in covered_rows):
                    return "row-not-listed"
            case _ if event.TYPE == "job-ended":
                self._rows.pop(recorded.stream, None)
            case _:
                pass
        return None

    def _check_consent(self, event: ConsentGranted) -> str | None:
        # 1. The signed terms are those of the batch's open challenge, and contain its fingerprint.
        terms = event.consent.terms
        batch_challenge, rows = (
            self._challenges.get(terms.batch or ""),
            self._row_lists.get(terms.batch or ""),
        )
        if batch_challenge is None or rows is None or batch_challenge.terms != terms:
            return "batch-consent-unasked"

        # 2. That challenge references the row list, whose pages are all in the ledger.
        pages = [self._pages.get(reference.page, b"") for reference in rows.pages]
        if batch_challenge.challenge.route != rows.fingerprint or not all(pages):
            return "batch-rows-unbound"

        # 3. From now on, a permit that uses this consent must be for one of those rows.
        self._covered[terms.id] = {
            row_hashes[start : start + 16]
            for row_hashes in pages
            for start in range(0, len(row_hashes), 16)
        }
        return None
