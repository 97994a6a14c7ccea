"""A ledger that an earlier commit wrote still verifies, replays and opens."""

from collections import Counter
from fractions import Fraction

import asyncpg
import orjson

from placet.adapters.audit.exports import open_export
from placet.adapters.ledger.database import apply_migrations
from placet.adapters.ledger.ledger import Ledger
from placet.adapters.ledger.projections import (
    list_summaries,
    read_balances,
    rebuild_projection_tables,
)
from placet.domain.audit.period_report import build_period_report
from placet.domain.core.events import decode_event, encode_event
from placet.domain.operations.stream_kinds import STREAM_KINDS
from placet.domain.transparency.checkpoints import VerifierKey
from placet.services.audit.verification import verify_ledger_source
from support.audits import STORED_EXPORT, read_stored_leaves, replay_leaves


def test_the_export_verifies_with_the_key_from_before_rotation():
    key = VerifierKey.parse(STORED_EXPORT.with_suffix(".key").read_text())
    result = verify_ledger_source(open_export(STORED_EXPORT), key)
    assert result.problems == ()
    assert [warning.code for warning in result.remarks] == ["history-broken"]
    assert 0 < result.approvals_signed_by_control < result.approvals
    assert {egress.url is None for egress in result.departures} == {True, False}


def test_the_export_replays_without_differences():
    result = replay_leaves(read_stored_leaves())
    assert (result.differences, result.status) == ((), "passed")


def test_each_event_round_trips_to_the_same_bytes():
    for index, leaf in enumerate(read_stored_leaves()):
        decoded = decode_event(index, leaf)
        encoded = encode_event(
            decoded.stream,
            decoded.version,
            decoded.command,
            decoded.at,
            decoded.event,
            decoded.cause,
        )
        assert encoded == leaf


async def test_projections_are_rebuilt_from_the_export_in_a_fresh_database(database):
    leaves = read_stored_leaves()
    events = list(map(orjson.loads, leaves))
    await apply_migrations(database.owner_url, database.application_role)
    owner = await asyncpg.connect(database.owner_url)
    await owner.executemany(
        "INSERT INTO placet.events (index, stream, version, type, body) "
        "VALUES ($1, $2, $3, $4, $5)",
        [
            (index, event["stream"], event["version"], event["type"], leaves[index])
            for index, event in enumerate(events)
        ],
    )
    await owner.execute("UPDATE placet.head SET size = $1", len(leaves))
    await owner.close()

    ledger = await Ledger.open(database.url)
    try:
        stream_count = len({event["stream"] for event in events})
        assert await rebuild_projection_tables(ledger, STREAM_KINDS) == stream_count
        jobs = await list_summaries(ledger, "job", limit=1000)
        spent_balances = await read_balances(ledger, "spent")
    finally:
        await ledger.close()
    period = build_period_report(leaves, "2000-01-01", "9999-12-31")
    assert Counter(row.body["status"] for row in jobs) == {
        **period.ended_counts,
        "awaiting-approval": 1,
    }
    total_cost = sum(Fraction(usage.cost) for usage in period.candidate_usage.values())
    assert sum(spent_balances.values()) == total_cost > 0
