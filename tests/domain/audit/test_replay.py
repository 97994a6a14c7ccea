"""Replay detects a wrong decision even if its hashes and signatures are valid."""

from typing import get_args

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from placet.domain.audit.job_replay import COMMAND_PARSERS
from placet.domain.audit.replay import RELEASES
from placet.domain.core.canonical import to_canonical_json
from placet.domain.core.events import EVENT_TYPES, RULES_VERSION, Decision
from placet.domain.errors import Unavailable
from placet.domain.jobs import commands
from placet.domain.registry.configuration import Rules
from placet.domain.registry.state import RulesApplied
from support.audits import (
    edit_event_field,
    find_event_index,
    ledgers,
    list_field_paths,
    read_stored_leaves,
    renumber_versions,
    replay_leaves,
    verify_leaves,
)
from support.outage_ledgers import build_outage_ledger

DECISIONS = sorted(
    name for name, event_type in EVENT_TYPES.items() if issubclass(event_type, Decision)
)
STORED = read_stored_leaves()
OUTAGE = build_outage_ledger()
# The release that wrote the stored export did not have these decisions.
OUTAGE_DECISIONS = {"job-deferred", "job-resumed"}


def build_ledger_with_job(rules=ledgers.RULES):
    builder = ledgers.LedgerBuilder(rules)
    builder.consent()
    builder.advance(builder.advance(builder.submit()))
    return builder


ONE_JOB = build_ledger_with_job().leaves


def test_replay_covers_every_decision_type_and_every_command():
    assert set(replay_leaves(STORED).recomputed) == set(DECISIONS) - OUTAGE_DECISIONS
    assert set(replay_leaves(OUTAGE).recomputed) >= OUTAGE_DECISIONS
    host_commands, *operator_commands = get_args(commands.JobCommand)
    command_types = [*get_args(get_args(host_commands)[0]), *operator_commands]
    assert {command.model_fields["do"].default for command in command_types} == {
        *COMMAND_PARSERS,
        "erase",
    }


def test_current_rules_version_has_a_release():
    assert RULES_VERSION in RELEASES


WRONG_VALUES = {
    "admission-decided": ("admission.listing.candidate.context_tokens", 7),
    "authority-voided": ("reason", "other"),
    "benchmark-planned": ("plan.bounds.max_total_ms", 7),
    "calibration-updated": ("candidates", {}),
    "challenge-opened": ("challenge.quote.worst_case", "0"),
    "challenge-withdrawn": ("reason", "other"),
    "dispatch-claimed": ("candidate", "other/model"),
    "job-deferred": ("until", "2999-01-01T00:00:00Z"),
    "job-ended": ("status", "failed"),
    "job-held": ("reason", "other"),
    "job-released": ("extra", 7),
    "job-resumed": ("extra", 7),
    "node-settled": ("cost", "0"),
    "outcome-doubted": ("candidate", "other/model"),
    "permit-issued": ("permit.expires_at", "2999-01-01T00:00:00Z"),
    "qualification-decided": ("qualification.verdict", "rejected"),
    "qualification-withdrawn": ("staleness", ["plan-expired"]),
    "route-decided": ("placement.decision", "local"),
    "route-voided": ("is_replan", None),
}


@pytest.mark.parametrize("event_type", DECISIONS)
def test_wrong_decision_of_any_type_is_reported_field_by_field(event_type):
    leaves = OUTAGE if event_type in OUTAGE_DECISIONS else STORED
    (path, value), index = WRONG_VALUES[event_type], find_event_index(leaves, event_type)
    result = replay_leaves(edit_event_field(leaves, index, f"data.{path}", value))
    first = result.differences[0]
    assert (result.status, first.index, first.code) == ("failed", index, "differs")
    assert all(field.path.startswith(path) for field in first.fields)


def test_a_ledger_with_an_outage_a_repeated_request_and_a_correction_replays():
    event_types = {orjson.loads(leaf)["type"] for leaf in OUTAGE}
    assert event_types >= {"outage-reported", "request-repeated", "cost-corrected"}
    assert replay_leaves(OUTAGE).status == "passed"


def test_a_deferral_must_follow_from_the_reported_outage():
    index = find_event_index(OUTAGE, "outage-reported")
    leaves = edit_event_field(OUTAGE, index, "data.outage.retry_after_ms", 5000)
    first = replay_leaves(leaves).differences[0]
    assert (first.type, [field.path for field in first.fields]) == ("job-deferred", ["until"])


def test_a_job_cannot_resume_before_its_deferral_ends():
    index = find_event_index(OUTAGE, "job-resumed")
    deferred_at = orjson.loads(OUTAGE[find_event_index(OUTAGE, "job-deferred")])["at"]
    assert (
        replay_leaves(edit_event_field(OUTAGE, index, "at", deferred_at)).differences[0].index
        == index
    )


def test_consent_cannot_authorize_a_rejected_request_that_was_not_repeated():
    index = find_event_index(OUTAGE, "request-repeated")
    leaves = renumber_versions(OUTAGE[:index] + OUTAGE[index + 1 :])
    assert replay_leaves(leaves).differences[0].index == index


def test_an_undercharge_that_verifies_does_not_replay():
    index = find_event_index(ONE_JOB, "node-settled")
    leaves = edit_event_field(ONE_JOB, index, "data.cost", "1/1000000")
    [difference] = replay_leaves(leaves).differences
    [field] = difference.fields
    assert verify_leaves(leaves).passed
    assert (difference.index, field.path, field.recorded) == (index, "cost", "1/1000000")
    assert field.recomputed == orjson.loads(ONE_JOB[index])["data"]["cost"]


def test_route_must_match_the_registry_at_its_decision_time():
    """The stored route is correct for its own catalogue, which omits a cheaper provider."""
    cheap = {"cheap": ledgers.build_provider_rules("https://cheap.example/v1", "1", "1")}
    rules = Rules.model_validate({"providers": ledgers.RULES["providers"] | cheap})
    builder = build_ledger_with_job()
    stale_registry = builder.registry.state
    builder.change(RulesApplied(rules=rules))
    builder.registry = builder.registry._replace(state=stale_registry)
    builder.advance(builder.submit())
    first = replay_leaves(builder.leaves).differences[0]
    assert verify_leaves(builder.leaves).passed
    assert first.index == find_event_index(builder.leaves, "route-decided", 1)
    assert "cheap/large" in [field.recomputed for field in first.fields]


def test_shared_route_is_invalid_after_its_prices_expire():
    index = find_event_index(ONE_JOB, "route-decided")
    result = replay_leaves(edit_event_field(ONE_JOB, index, "at", "2099-01-01T00:00:00.000Z"))
    assert (result.differences[0].index, result.differences[0].code) == (index, "differs")


def test_omitted_decision_is_reported_as_missing():
    builder = ledgers.LedgerBuilder()
    builder.advance(builder.submit(sensitivity="classified"))
    [difference] = replay_leaves(builder.leaves[:-1]).differences
    assert (difference.code, difference.type) == ("missing", "route-decided")
    assert "job-ended" in difference.message

    index = find_event_index(ONE_JOB, "permit-issued")
    [first, *_] = replay_leaves(
        renumber_versions(ONE_JOB[:index] + ONE_JOB[index + 1 :])
    ).differences
    assert (first.index, first.type) == (index, "dispatch-claimed")

    index = find_event_index(STORED, "admission-decided")
    assert replay_leaves(STORED[:index]).differences[0].code == "missing"


def test_unreadable_run_plan_is_a_difference_and_does_not_stop_the_replay():
    # The last run's samples are cancelled, which reads its plan.
    index = find_event_index(STORED, "benchmark-planned", -1)
    result = replay_leaves(edit_event_field(STORED, index, "data.plan", None))
    assert (result.differences[0].index, result.events) == (index, len(STORED))


def test_decision_with_the_cause_of_an_input_is_detected():
    index = find_event_index(ONE_JOB, "permit-issued")
    for cause in ("ledger", "erase", "", "cancel"):
        assert (
            replay_leaves(edit_event_field(ONE_JOB, index, "cause", cause)).differences[0].index
            == index
        )


def find_first_index_containing(*parts):
    return next(i for i, leaf in enumerate(STORED) if all(part in leaf for part in parts))


def test_batch_approval_covers_only_its_listed_rows():
    row_index = find_first_index_containing(b'"job-submitted"', b'"row":')
    leaves = edit_event_field(STORED, row_index, "data.submission.content.digest", "0" * 64)
    assert "row-not-listed" in replay_leaves(leaves).differences[0].message

    # A malformed event in the same command must not hide the approval.
    index = find_first_index_containing(b'"consent-granted"', b'"batch":')
    malformed_event = {"stream": "batch/b-other", "type": "batch-ended", "data": {}}
    leaves.insert(index, to_canonical_json(orjson.loads(leaves[index]) | malformed_event))
    assert "row-not-listed" in replay_leaves(leaves).differences[0].message


def test_other_rules_version_is_incomplete_and_not_a_difference(monkeypatch):
    index = find_event_index(ONE_JOB, "node-settled")
    leaves = edit_event_field(
        edit_event_field(ONE_JOB, index, "data.rules", RULES_VERSION + 1), index, "data.cost", "0"
    )
    result = replay_leaves(leaves)
    [other] = result.other_rules
    assert verify_leaves(leaves).passed
    assert (result.status, result.differences, other.first_event) == ("incomplete", (), index)
    assert "a later release" in str(other)

    monkeypatch.setitem(RELEASES, 0, "0.0.9")
    [other] = replay_leaves(edit_event_field(ONE_JOB, index, "data.rules", 0)).other_rules
    assert "Placet 0.0.9" in str(other)


def test_deeply_nested_difference_can_be_serialized():
    nested_leaf = ONE_JOB[-1].replace(b'"completed"', b"[" * 900 + b"]" * 900)
    assert '[["..."]]' in replay_leaves([*ONE_JOB[:-1], nested_leaf]).model_dump_json()


def test_unreadable_event_raises_with_its_index():
    with pytest.raises(Unavailable, match="Event 2 is damaged"):
        replay_leaves([*ONE_JOB[:2], b"{", *ONE_JOB[3:]])


@given(st.data())
def test_invalid_value_in_any_decision_field_fails_the_replay(data):
    decisions = [i for i, leaf in enumerate(ONE_JOB) if orjson.loads(leaf)["type"] in DECISIONS]
    index = data.draw(st.sampled_from(decisions))
    paths = sorted(set(list_field_paths(orjson.loads(ONE_JOB[index])["data"])))
    path = data.draw(st.sampled_from(paths))
    value = data.draw(st.sampled_from([-1, 1.5, "no such thing", [[]], {"a": []}]))
    assert replay_leaves(edit_event_field(ONE_JOB, index, f"data.{path}", value)).status != "passed"
