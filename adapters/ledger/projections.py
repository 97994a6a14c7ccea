"""Queries and rebuilds the projection tables, which are derived from the events."""

from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple

import orjson

from ...domain.core.canonical import to_canonical_json
from ...domain.core.events import decode_event
from ...domain.core.rational import ZERO, Fraction
from ...domain.core.streams import Stream, StreamKind
from .database import translate_database_errors
from .ledger import PAGE_EVENTS, Ledger


class SummaryRow(NamedTuple):
    first_index: int  # the cursor for the next page
    body: dict[str, Any]


async def list_summaries(
    ledger: Ledger,
    kind: str,
    *,
    status: str | None = None,
    owner: str | None = None,
    parent: str | None = None,
    before: int | None = None,
    limit: int = 100,
) -> list[SummaryRow]:
    """Return a page of summaries, newest first."""
    filters = {
        "kind =": kind,
        "status =": status,
        "owner =": owner,
        "parent =": parent,
        "opened <": before,
    }
    conditions = {comparison: value for comparison, value in filters.items() if value is not None}
    where = " AND ".join(
        f"{comparison} ${position}" for position, comparison in enumerate(conditions, 2)
    )
    rows = await ledger.query(
        f"SELECT opened, body FROM placet.summaries WHERE {where} ORDER BY opened DESC LIMIT $1",
        limit,
        *conditions.values(),
    )
    return [SummaryRow(first_index, orjson.loads(body)) for first_index, body in rows]


async def iter_summaries(ledger: Ledger, kind: str, *, status: str) -> AsyncIterator[SummaryRow]:
    before = None
    while page := await list_summaries(ledger, kind, status=status, before=before, limit=1000):
        for row in page:
            yield row
        before = page[-1].first_index


async def list_due_streams(ledger: Ledger, at: datetime) -> list[tuple[str, datetime]]:
    rows = await ledger.query(
        "SELECT stream, due_at FROM placet.summaries WHERE due_at <= $1 ORDER BY due_at", at
    )
    return [(stream, due_at) for stream, due_at in rows]


async def read_balances(ledger: Ledger, prefix: str) -> dict[str, Fraction]:
    rows = await ledger.query(
        "SELECT account, numerator::text, denominator::text FROM placet.balances "
        "WHERE account >= $1 AND account < $1 || '~' AND numerator <> 0 ORDER BY account",
        prefix,
    )
    return {
        account: Fraction(int(numerator), int(denominator))
        for account, numerator, denominator in rows
    }


async def rebuild_projection_tables(ledger: Ledger, kinds: Mapping[str, StreamKind[Any]]) -> int:
    """Rebuild the projections from the events, and return the number of streams.

    Appends block during the rebuild, and readers see the old rows until it commits.
    """
    totals: defaultdict[str, Fraction] = defaultdict(lambda: ZERO)
    rows: list[tuple[object, ...]] = []
    stream_count = 0
    with translate_database_errors():
        async with ledger.pool.acquire() as connection, connection.transaction():

            async def copy_rows(table: str, records: list[tuple[object, ...]]) -> None:
                await connection.copy_records_to_table(table, schema_name="placet", records=records)

            await connection.execute(
                "SELECT placet.hold_appends(); "
                "DELETE FROM placet.summaries; DELETE FROM placet.balances"
            )
            events = connection.cursor(
                "SELECT index, body FROM placet.events ORDER BY stream, version",
                prefetch=PAGE_EVENTS,
            )
            async for first_index, stream in _fold_streams(aiter(events), kinds, totals):
                stream_count += 1
                if stream.kind.summarize:
                    status, body, *keys = stream.kind.summarize(stream.state)
                    identity = stream.name, stream.kind.name, first_index
                    rows.append((*identity, status, *keys, to_canonical_json(body)))
                if len(rows) >= PAGE_EVENTS:
                    await copy_rows("summaries", rows)
                    rows = []
            await copy_rows("summaries", rows)
            await copy_rows(
                "balances",
                [(name, total.numerator, total.denominator) for name, total in totals.items()],
            )
    return stream_count


async def _fold_streams(
    rows: AsyncIterator[Any],
    kinds: Mapping[str, StreamKind[Any]],
    totals: defaultdict[str, Fraction],
) -> AsyncIterator[tuple[int, Stream[Any]]]:
    """Yield each stream's first event index and the stream, from `rows` in stream order."""
    first_index, stream = 0, None
    async for index, body in rows:
        recorded = decode_event(index, body)
        if stream is None or stream.name != recorded.stream:
            if stream:
                yield first_index, stream
            kind, _, stream_id = recorded.stream.partition("/")
            first_index, stream = index, kinds[kind].create_stream(stream_id)
        stream = stream.add(recorded.at, recorded.event)
        for posting in stream.postings:
            totals[posting.account] += posting.amount
        stream = stream.mark_committed()
    if stream:
        yield first_index, stream
