"""The replay result is independent of the shard count."""

from dataclasses import replace

import orjson
import pytest

from placet.adapters.audit.exports import open_export
from placet.adapters.audit.temporary_store import open_temporary_store
from placet.domain.audit.replay import Shard
from placet.domain.audit.replay import replay_ledger as replay_events
from placet.domain.audit.replay_result import merge_shard_results
from placet.domain.core.events import RULES_VERSION
from placet.domain.errors import Unavailable
from placet.services.audit.parallel_replay import replay_ledger_source
from support.audits import (
    edit_event_field,
    find_event_index,
    ledgers,
    read_stored_leaves,
    replay_leaves,
)


def corrupt_costs(leaves):
    for index, leaf in enumerate(leaves):
        if orjson.loads(leaf)["type"] == "node-settled" and index % 3 == 0:
            leaves = edit_event_field(leaves, index, "data.cost", "7")
    return leaves


def bump_rules_version(leaves, start):
    for index, leaf in enumerate(leaves[start:], start):
        if isinstance(orjson.loads(leaf)["data"].get("rules"), int):
            leaves = edit_event_field(leaves, index, "data.rules", RULES_VERSION + 1)
    return leaves


STORED_LEAVES = read_stored_leaves()
CALIBRATION_INDEX = find_event_index(STORED_LEAVES, "calibration-updated")


@pytest.mark.parametrize("shard_count", [2, 3])
@pytest.mark.parametrize(
    ("leaves", "status"),
    [
        (STORED_LEAVES, "passed"),
        (corrupt_costs(STORED_LEAVES), "failed"),
        (edit_event_field(STORED_LEAVES, CALIBRATION_INDEX, "data.candidates", {}), "failed"),
        (edit_event_field(STORED_LEAVES, CALIBRATION_INDEX, "stream", "notary/main"), "failed"),
        (bump_rules_version(STORED_LEAVES, len(STORED_LEAVES) // 2), "incomplete"),
    ],
    ids=["valid", "costs", "calibration", "misplaced", "other-rules"],
)
def test_merged_shard_results_equal_the_unsharded_result(leaves, status, shard_count):
    shard_results = []
    for index in range(shard_count):
        with open_temporary_store() as store:
            shard_results.append(replay_events(leaves, store, Shard(index, shard_count)))
    expected = replay_leaves(leaves)
    assert all(0 < result.decisions < expected.decisions for result in shard_results)
    assert (merge_shard_results(shard_results), expected.status) == (expected, status)


def test_subprocess_reports_the_differences_in_its_shard(tmp_path):
    leaves = corrupt_costs(list(ledgers.generate_leaves(400)))
    result = replay_ledger_source(
        open_export(ledgers.write_ledger_export(tmp_path, leaves)), shard_count=2
    )
    assert result == replay_leaves(leaves)
    assert {
        Shard(0, 2).contains_stream(difference.stream) for difference in result.differences
    } == {True, False}


def test_damaged_event_stops_every_shard(tmp_path):
    source = open_export(
        ledgers.write_ledger_export(tmp_path, [*STORED_LEAVES[:9], b"{", *STORED_LEAVES[10:]])
    )
    with pytest.raises(Unavailable, match="Event 9 is damaged"):
        replay_ledger_source(source, shard_count=2)


def test_pinned_source_rejects_events_that_change_between_reads(tmp_path):
    reads = iter([[STORED_LEAVES], [STORED_LEAVES[:9], STORED_LEAVES[9:]], [STORED_LEAVES[:-1]]])
    export = open_export(ledgers.write_ledger_export(tmp_path, STORED_LEAVES))
    source = replace(export, iter_pages=lambda: iter(next(reads))).pin_contents()
    assert list(source.iter_leaves()) == list(source.iter_leaves()) == STORED_LEAVES
    with pytest.raises(Unavailable, match="not the same when they were read again"):
        replay_ledger_source(source)
