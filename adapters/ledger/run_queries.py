"""Queries on the summaries of qualification runs."""

from collections.abc import Iterable

from ...domain.qualification.run import QUALIFICATION, RunStatus, RunSummary, format_run_owner
from .ledger import Ledger


async def read_runs_by_id(ledger: Ledger, run_ids: Iterable[str]) -> dict[str, RunSummary]:
    streams = [QUALIFICATION.create_stream(run).name for run in set(run_ids)]
    runs = await _select_runs(ledger, "body FROM placet.summaries WHERE stream = ANY($1)", streams)
    return {run.request.run: run for run in runs}


async def read_latest_runs(ledger: Ledger) -> dict[tuple[str, str], RunSummary]:
    """Return the newest run for each host and model."""
    runs = await _select_runs(
        ledger,
        "DISTINCT ON (owner) body FROM placet.summaries WHERE kind = $1 "
        "ORDER BY owner, opened DESC",
        QUALIFICATION.name,
    )
    return {(run.request.host, run.request.model): run for run in runs}


async def list_unfinished_runs(
    ledger: Ledger, campaign: str, host: str | None = None
) -> list[RunSummary]:
    """Return the unfinished runs that `campaign` itself opened, ordered by model."""
    return await _select_runs(
        ledger,
        "body FROM placet.summaries WHERE parent = $1 AND status = $2 "
        "AND starts_with(owner, $3) ORDER BY owner",
        campaign,
        RunStatus.RUNNING.value,
        format_run_owner(host, "") if host else "",
    )


async def _select_runs(ledger: Ledger, selection: str, *arguments: object) -> list[RunSummary]:
    rows = await ledger.query(f"SELECT {selection}", *arguments)
    return [RunSummary.model_validate_json(row["body"]) for row in rows]
