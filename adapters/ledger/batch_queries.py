"""Queries on the summaries of batches and their rows."""

from collections.abc import Mapping, Sequence
from typing import Any

import orjson

from ...domain.batches.state import Batch
from ...domain.jobs.events import Status
from ...domain.jobs.views import JobView
from ...domain.operations.approval_views import ApprovalView
from .ledger import Ledger
from .projections import SummaryRow

_IS_OPEN = f"IN ('{Status.RUNNING}', '{Status.AWAITING_APPROVAL}')"

# Excludes the rows of an open batch, which requests one approval for all of them.
_SELECT_AWAITING_APPROVAL = f"""
SELECT opened, body FROM placet.summaries AS subject
WHERE kind IN ('job', 'batch') AND status = '{Status.AWAITING_APPROVAL}' AND NOT EXISTS (
    SELECT FROM placet.summaries WHERE stream = 'batch/' || subject.parent AND status {_IS_OPEN}
)
"""


async def list_awaiting_approval(
    ledger: Ledger, *, before: int | None = None, limit: int = 1000
) -> list[SummaryRow]:
    """Return a page of the jobs and batches that await approval, newest first."""
    rows = await ledger.query(
        f"{_SELECT_AWAITING_APPROVAL} AND ($1::bigint IS NULL OR opened < $1) "
        "ORDER BY opened DESC LIMIT $2",
        before,
        limit,
    )
    return [SummaryRow(opened, orjson.loads(body)) for opened, body in rows]


def build_approval_views(summary: Mapping[str, Any]) -> list[ApprovalView]:
    """Return a view of each open challenge in the summary of a job or a batch."""
    if "rows" in summary:
        batch = Batch.model_validate(summary)
        return [ApprovalView.from_batch(batch.rows, batch.asked)] if batch.asked else []
    job = JobView.from_summary(summary)
    return [
        ApprovalView.from_challenge(challenge, job.submitter, job.category, job.sensitivity)
        for challenge in job.challenges
    ]


async def is_awaiting_approval(ledger: Ledger, stream: str) -> bool:
    return bool(await ledger.query(f"{_SELECT_AWAITING_APPROVAL} AND stream = $1", stream))


async def read_job_summaries(ledger: Ledger, job_ids: Sequence[str]) -> list[dict[str, Any]]:
    rows = await ledger.query(
        "SELECT body FROM placet.summaries WHERE stream = ANY($1::text[])",
        [f"job/{job}" for job in job_ids],
    )
    return [orjson.loads(body) for (body,) in rows]


async def list_open_rows(ledger: Ledger, batch: str) -> list[str]:
    return await _list_open_ids(ledger, "job", "AND parent = $2", batch)


async def list_open_batches(ledger: Ledger) -> list[str]:
    return await _list_open_ids(ledger, "batch", "")


async def _list_open_ids(
    ledger: Ledger, kind: str, condition: str, *arguments: object
) -> list[str]:
    rows = await ledger.query(
        f"SELECT stream FROM placet.summaries WHERE kind = $1 AND status {_IS_OPEN} {condition}",
        kind,
        *arguments,
    )
    return [stream.removeprefix(f"{kind}/") for (stream,) in rows]
