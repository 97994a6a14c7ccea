"""What must hold when the current code opens the baseline release's home.

The tests share one home. Each changes only its own jobs, so any of them can run alone. The audit
tests come last, so that in a full run they also cover the events that the others add.
"""

from collections import Counter

import pytest

from .baseline import (
    EXIT_NEGATIVE,
    HANGING_ROW_INDEX,
    IDEMPOTENCY_KEY,
    LOCAL_JOB_OPTIONS,
    PAUSED_BATCH,
    PROMPTS,
    RUNNING_BATCH,
)
from .documents import (
    CONSENTED_CATEGORY,
    FALLBACK_MODEL,
    PRIMARY_MODEL,
    UNCONSENTED_CATEGORY,
    UNCONSENTED_MODEL,
)
from .fake_provider import format_completion
from .snapshot import list_differences

# The first test's timeout includes the fixtures, which may download programs and a model.
pytestmark = pytest.mark.timeout(1800)


def get_completion_text(response):
    assert response.status == 200, response.body
    return response.body["choices"][0]["message"]["content"]


def verify_ledger(deployment, baseline_state):
    """Verify the live ledger against the audit key and the checkpoint of the baseline export."""
    return deployment.run_command(
        *("audit", "verify", "--key", baseline_state.audit_key),
        *("--checkpoint", baseline_state.export_directory),
    )


def assert_ended_jobs_unchanged(deployment, baseline_snapshot):
    expected = {
        job_id: job
        for job_id, job in baseline_snapshot.jobs.items()
        if job["status"] in ("completed", "failed")
    }
    listed_jobs = deployment.get_json("/api/jobs?limit=1000")["items"]
    actual = {job["id"]: deployment.get_job(job["id"]) for job in listed_jobs}
    assert list_differences(expected, actual) == []


def assert_all_decisions_recomputed(replay, baseline_replay):
    assert (replay["status"], replay["differences"], replay["other_rules"]) == ("passed", [], [])
    assert baseline_replay["decisions"] > 0
    assert Counter(baseline_replay["recomputed"]) - Counter(replay["recomputed"]) == Counter()


def test_events_are_unchanged(baseline_state, upgraded_snapshot):
    expected = baseline_state.snapshot.events
    assert list_differences(expected, upgraded_snapshot.events[: len(expected)]) == []


@pytest.mark.parametrize(
    "section", ["jobs", "explanations", "approvals", "keys", "consents", "qualification"]
)
def test_stored_state_is_unchanged(baseline_state, upgraded_snapshot, section):
    expected = getattr(baseline_state.snapshot, section)
    assert expected
    assert list_differences(expected, getattr(upgraded_snapshot, section)) == []


def test_budget_keeps_its_balance(baseline_state, upgraded_snapshot):
    if not baseline_state.snapshot.events[0]["at"].startswith(upgraded_snapshot.spend["month"]):
        pytest.skip("The monthly budget was reset during the test run.")
    expected = baseline_state.snapshot.spend["budgets"]
    assert expected[0]["used"]["exact"] != "0"
    assert list_differences(expected, upgraded_snapshot.spend["budgets"]) == []


def test_model_serves_without_requalification(baseline_state, upgraded):
    job = upgraded.run_command("run", PROMPTS["local"], *LOCAL_JOB_OPTIONS)

    baseline_job = baseline_state.snapshot.jobs[baseline_state.job_ids["local"]]
    assert (job["status"], job["candidate"]) == ("completed", baseline_job["candidate"])
    assert job["output"]
    new_events = upgraded.list_events()[len(baseline_state.snapshot.events) :]
    assert [event for event in new_events if event["stream"].startswith("qualification/")] == []


def test_api_key_and_consent_authorize_a_new_job(baseline_state, upgraded):
    prompt = "Prompt of a job that is submitted after the upgrade."
    response = upgraded.request_completion(baseline_state.api_key, CONSENTED_CATEGORY, prompt)
    assert get_completion_text(response) == format_completion(PRIMARY_MODEL, prompt)


def test_idempotency_key_returns_the_stored_completion(baseline_state, upgraded, provider):
    prompt = PROMPTS["endpoint-completed"]
    response = upgraded.request_completion(
        baseline_state.api_key, CONSENTED_CATEGORY, prompt, IDEMPOTENCY_KEY
    )
    assert get_completion_text(response) == format_completion(PRIMARY_MODEL, prompt)
    assert response.job_id == baseline_state.job_ids["endpoint-completed"]
    assert provider.count_requests(prompt) == {PRIMARY_MODEL: 1}


def test_waiting_job_completes_after_approval(baseline_state, upgraded, provider):
    prompt, path = PROMPTS["waiting"], f"/api/jobs/{baseline_state.job_ids['waiting']}"
    assert not provider.count_requests(prompt)

    upgraded.approve_challenges(path)
    job = upgraded.wait_until_ended(path)

    assert job["status"] == "completed", job
    assert job["output"] == format_completion(UNCONSENTED_MODEL, prompt)
    assert provider.count_requests(prompt) == {UNCONSENTED_MODEL: 1}


def test_repeated_endpoint_request_finds_its_waiting_job(baseline_state, upgraded, provider):
    prompt, job_id = PROMPTS["endpoint-waiting"], baseline_state.job_ids["endpoint-waiting"]
    request = (baseline_state.api_key, UNCONSENTED_CATEGORY, prompt)
    response = upgraded.request_completion(*request)
    assert (response.status, response.job_id) == (403, job_id)
    assert not provider.count_requests(prompt)

    upgraded.approve_challenges(f"/api/jobs/{job_id}")
    upgraded.wait_until_ended(f"/api/jobs/{job_id}")
    response = upgraded.request_completion(*request)

    assert get_completion_text(response) == format_completion(UNCONSENTED_MODEL, prompt)
    assert response.job_id == job_id
    assert provider.count_requests(prompt) == {UNCONSENTED_MODEL: 1}


def test_paused_batch_completes_after_approval(baseline_state, upgraded, provider):
    upgraded.approve_challenges(baseline_state.paused_batch_path)
    upgraded.wait_until_ended(baseline_state.paused_batch_path)
    path, records = PAUSED_BATCH.run_rows(upgraded, expected_status=0)

    assert path == baseline_state.paused_batch_path
    rows = zip(PAUSED_BATCH.prompts, baseline_state.paused_batch_records, records, strict=True)
    for prompt, baseline_record, record in rows:
        if baseline_record["status"] == "completed":
            assert list_differences(baseline_record, record) == []
            assert not provider.count_requests(prompt)
        else:
            assert record["output"] == format_completion(UNCONSENTED_MODEL, prompt)
            assert provider.count_requests(prompt) == {UNCONSENTED_MODEL: 1}


def test_running_batch_resumes_and_sends_each_row_once(baseline_state, upgraded, provider):
    upgraded.wait_until_ended(baseline_state.running_batch_path)
    path, records = RUNNING_BATCH.run_rows(upgraded, expected_status=EXIT_NEGATIVE)

    assert path == baseline_state.running_batch_path
    for index, (prompt, record) in enumerate(zip(RUNNING_BATCH.prompts, records, strict=True)):
        assert provider.count_requests(prompt) == {UNCONSENTED_MODEL: 1}
        if index == HANGING_ROW_INDEX:
            assert record["status"] == "outcome-unknown"
        else:
            assert record["output"] == format_completion(UNCONSENTED_MODEL, prompt)


def test_unknown_outcome_can_be_resolved(baseline_state, upgraded):
    job_id = baseline_state.job_ids["outcome-unknown"]
    upgraded.run_command("jobs", "resolve", job_id, "--cost", "0.25")
    job = upgraded.wait_until_ended(f"/api/jobs/{job_id}")
    assert (job["status"], job["cost"]["exact"]) == ("failed", "1/4")


@pytest.mark.usefixtures("upgraded")
@pytest.mark.parametrize(
    ("job_name", "expected_counts"),
    [
        ("local", {}),
        ("provider", {PRIMARY_MODEL: 1}),
        ("erased", {PRIMARY_MODEL: 1}),
        ("outcome-unknown", {PRIMARY_MODEL: 1}),
        ("fallback", {PRIMARY_MODEL: 1, FALLBACK_MODEL: 1}),
        ("failed", {PRIMARY_MODEL: 1, FALLBACK_MODEL: 1}),
    ],
)
def test_settled_job_is_not_sent_again(provider, job_name, expected_counts):
    assert provider.count_requests(PROMPTS[job_name]) == expected_counts


def test_projections_rebuild_from_baseline_events(baseline_state, upgraded):
    upgraded.run_command("ledger", "rebuild")
    assert_ended_jobs_unchanged(upgraded, baseline_state.snapshot)


def test_ledger_verifies_and_extends_the_baseline_export(baseline_state, upgraded):
    verification = verify_ledger(upgraded, baseline_state)
    assert verification["passed"]
    assert verification["events"] >= baseline_state.final_replay["events"]


def test_ledger_replays_every_baseline_decision(baseline_state, upgraded):
    replay = upgraded.run_command("audit", "replay")
    assert_all_decisions_recomputed(replay, baseline_state.final_replay)


def test_baseline_export_verifies_and_replays_offline(baseline_state, empty_deployment):
    export_directory = baseline_state.export_directory
    verification = empty_deployment.run_command(
        "audit", "verify", export_directory, "--key", baseline_state.audit_key
    )
    assert verification["passed"]
    assert verification["events"] == baseline_state.export_replay["events"]

    replay = empty_deployment.run_command("audit", "replay", export_directory)
    assert_all_decisions_recomputed(replay, baseline_state.export_replay)


def test_baseline_backup_restores_into_a_new_home(baseline_state, empty_deployment):
    empty_deployment.run_command("restore", baseline_state.backup_file, "--acknowledge")
    empty_deployment.start_services()

    snapshot = baseline_state.snapshot
    events = empty_deployment.list_events()
    assert list_differences(snapshot.events, events[: len(snapshot.events)]) == []
    assert_ended_jobs_unchanged(empty_deployment, snapshot)
    assert verify_ledger(empty_deployment, baseline_state)["passed"]
