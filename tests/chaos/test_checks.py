"""Each check of `make chaos` fails on evidence that violates its invariant."""

from datetime import UTC, datetime
from functools import partial

import pytest
from chaos import checks, fault_checks
from chaos.observations import (
    BUDGETED_KEY,
    DROPPED,
    LOCAL_OUTPUT,
    REQUEST_PRICE,
    UNAVAILABLE,
    Evidence,
    Outcome,
    Probe,
    Request,
    Shutdown,
)
from chaos.report import print_report

APPROVED_PROMPT, CLASSIFIED_PROMPT = "approved prompt 1", "classified prompt 2"
ABANDONED_PROMPT = "abandoned prompt 3"
DRAIN = Shutdown("host", is_drain=True, started_at=100, signalled_at=110, exited_at=120)
QUIT = DRAIN._replace(is_drain=False)


def record_event(evidence, stream, event_type, timestamp=0, **data):
    at = datetime.fromtimestamp(timestamp, UTC).isoformat()
    evidence.events.append({"stream": stream, "type": event_type, "at": at, "data": data})


def record_call(evidence, job="paid", *, claimed_at=105, settled_at=115, permit="second", **report):
    """Record a claim, and its settlement unless `report` is empty."""
    claim = {"destination": "acme", "permit": permit, "node": "root"}
    record_event(evidence, f"job/{job}", "dispatch-claimed", claimed_at, **claim)
    if report:
        record_event(evidence, f"job/{job}", "node-settled", settled_at, report=report)


def make_passing_evidence():
    evidence = Evidence(
        budget=REQUEST_PRICE,
        requests=[Request(APPROVED_PROMPT, "Yes.", was_approved=True)],
        accepted_prompts={"paid": APPROVED_PROMPT},
        decisions={"challenge": "approve"},
        acknowledged_outputs={"paid": "Yes."},
        campaigns={"all"},
        outcomes={
            "paid": Outcome("completed", None, "Yes."),
            "secret": Outcome("completed", None, LOCAL_OUTPUT),
            "abandoned": Outcome("awaiting-approval"),
        },
        prompts={
            "paid": APPROVED_PROMPT,
            "secret": CLASSIFIED_PROMPT,
            "abandoned": ABANDONED_PROMPT,
        },
        shutdowns=[DRAIN],
        probes=[Probe("/readyz on a full disk", expected=503, actual=503)],
        audit_exit_statuses={"verify": 0, "replay": 0},
        logs={"server.log": "ready"},
    )
    for job, key in (("paid", BUDGETED_KEY), ("secret", "admin"), ("abandoned", "admin")):
        submission = {"id": job, "submitter": key, "needs": {"host": "host"}}
        record_event(evidence, f"job/{job}", "job-submitted", submission=submission)
    record_call(evidence, permit="first", delivery="answered")
    record_event(
        evidence, "job/secret", "dispatch-claimed", destination=None, permit="local", node="root"
    )
    record_event(evidence, "job/secret", "node-settled", report={"delivery": "answered"})
    record_event(evidence, "job/paid", "challenge-granted", challenge="challenge")
    record_event(evidence, "campaign/all", "campaign-started")
    run = "qualification/run"
    record_event(evidence, run, "qualification-requested")
    record_event(evidence, run, "benchmark-planned", plan={"steps": [{}, {}]})
    record_event(evidence, run, "sample-started", index=0)
    record_event(evidence, run, "sample-interrupted", index=0)
    record_event(evidence, run, "sample-started", index=1)
    record_event(evidence, run, "sample-ended", report={"statement": {"sample": {"index": 1}}})
    record_event(evidence, run, "qualification-ended", status="completed")
    return evidence


def remove_event(event_type):
    return lambda evidence: evidence.events.remove(
        next(event for event in evidence.events if event["type"] == event_type)
    )


def add_request(prompt, *, was_approved=True):
    return lambda evidence: evidence.requests.append(Request(prompt, "No.", was_approved))


def set_outcome(*outcome):
    return lambda evidence: evidence.outcomes.update(paid=Outcome(*outcome))


MUTATIONS = [
    (checks.check_requests_match_claims, add_request(APPROVED_PROMPT)),
    (checks.check_requests_match_claims, add_request("consented prompt 9")),
    (checks.check_requests_match_claims, lambda evidence: evidence.requests.clear()),
    (checks.check_no_duplicate_billing, add_request(APPROVED_PROMPT)),
    (checks.check_requests_are_authorized, add_request(CLASSIFIED_PROMPT)),
    (checks.check_requests_are_authorized, add_request("denied prompt 9")),
    (checks.check_requests_are_authorized, add_request(APPROVED_PROMPT, was_approved=False)),
    (checks.check_budget_is_not_exceeded, add_request(APPROVED_PROMPT)),
    (
        checks.check_acknowledged_writes_are_durable,
        lambda evidence: evidence.accepted_prompts.update(missing=APPROVED_PROMPT),
    ),
    (checks.check_acknowledged_writes_are_durable, lambda evidence: evidence.prompts.pop("paid")),
    (checks.check_acknowledged_writes_are_durable, remove_event("challenge-granted")),
    (checks.check_acknowledged_writes_are_durable, set_outcome("completed", None, None)),
    (checks.check_outputs_match_prompts, set_outcome("completed", None, LOCAL_OUTPUT)),
    (checks.check_job_outcomes_are_expected, set_outcome("running")),
    (checks.check_job_outcomes_are_expected, set_outcome("cancelled")),
    (checks.check_job_outcomes_are_expected, set_outcome("awaiting-approval")),
    (checks.check_job_outcomes_are_expected, set_outcome("failed", "content-erased")),
    (checks.check_samples_run_once, remove_event("sample-interrupted")),
    (checks.check_samples_run_once, remove_event("qualification-ended")),
    (checks.check_samples_run_once, remove_event("campaign-started")),
    (checks.check_samples_run_once, lambda evidence: evidence.events.append(evidence.events[-2])),
    (checks.check_audits_pass, lambda evidence: evidence.audit_exit_statuses.update(replay=1)),
    (checks.check_audits_pass, lambda evidence: evidence.audit_exit_statuses.pop("verify")),
    (checks.check_no_client_errors, lambda evidence: evidence.client_errors.append("500")),
    (
        checks.check_logs_contain_no_prompts,
        lambda evidence: evidence.logs.update(postgres=f"DETAIL: {CLASSIFIED_PROMPT}"),
    ),
    (
        checks.check_no_leaked_processes,
        lambda evidence: evidence.leaked_processes.append("4711 postgres"),
    ),
    (
        checks.check_no_duplicate_billing,
        lambda evidence: evidence.requests.append(Request(APPROVED_PROMPT, None, True, DROPPED)),
    ),
    (checks.check_requests_are_authorized, add_request("repeated prompt 9", was_approved=False)),
    (checks.check_job_outcomes_are_expected, set_outcome("failed", "http-503")),
    (checks.check_job_outcomes_are_expected, set_outcome("failed", "caller-disconnected")),
    (checks.check_job_outcomes_are_expected, set_outcome("outcome-unknown", "connection-lost")),
    (checks.check_job_outcomes_are_expected, set_outcome("outcome-unknown", "shutdown")),
    (fault_checks.check_completed_jobs_have_outputs, set_outcome("completed", None, None)),
    (fault_checks.check_completed_jobs_have_outputs, set_outcome("completed", None, "")),
    (fault_checks.check_abandoned_requests_are_not_sent, add_request(ABANDONED_PROMPT)),
    (fault_checks.check_abandoned_requests_are_not_sent, partial(record_call, job="abandoned")),
    (fault_checks.check_drains_lose_no_call, record_call),
    (fault_checks.check_drains_lose_no_call, partial(record_call, delivery="cut", code="shutdown")),
    (
        fault_checks.check_drains_lose_no_call,
        partial(record_call, settled_at=130, delivery="cut", code="interrupted"),
    ),
    (
        fault_checks.check_shutdowns_are_not_cancellations,
        lambda evidence: record_event(evidence, "job/paid", "cancel-requested", 115),
    ),
    (
        fault_checks.check_shutdowns_are_not_cancellations,
        partial(record_call, delivery="cut", code="cancelled"),
    ),
    (fault_checks.check_permits_are_used_once, partial(record_call, permit="first")),
    (
        fault_checks.check_probes,
        lambda evidence: evidence.probes.append(Probe("/readyz", 200, None)),
    ),
]


def test_valid_evidence_passes_and_every_check_has_a_mutation():
    assert print_report(make_passing_evidence())
    assert {check for check, _ in MUTATIONS} == set(checks.CHECKS)


@pytest.mark.parametrize(("check", "mutate"), MUTATIONS)
def test_a_mutation_fails_its_check_and_the_run(check, mutate):
    evidence = make_passing_evidence()
    mutate(evidence)
    assert list(check(evidence))
    assert not print_report(evidence)


def test_an_unbilled_failure_may_be_retried_under_a_new_permit():
    evidence = make_passing_evidence()
    evidence.requests.insert(
        0, Request(APPROVED_PROMPT, None, was_approved=True, fault=UNAVAILABLE)
    )
    record_call(evidence, claimed_at=1, settled_at=2, delivery="refused", code=UNAVAILABLE)
    assert print_report(evidence)


def test_the_drain_check_ignores_a_call_of_an_earlier_process():
    evidence = make_passing_evidence()
    record_call(evidence, claimed_at=DRAIN.started_at - 1, delivery="cut", code="interrupted")
    assert print_report(evidence)


def test_sigquit_may_interrupt_a_call():
    evidence = make_passing_evidence()
    evidence.shutdowns, evidence.acknowledged_outputs = [QUIT], {}
    record_call(evidence, delivery="cut", code="shutdown")
    evidence.outcomes["paid"] = Outcome("outcome-unknown", "shutdown")
    assert print_report(evidence)


def test_a_qualification_may_fail_only_while_the_disk_is_full():
    evidence = make_passing_evidence()
    evidence.events.pop()
    record_event(
        evidence, "qualification/run", "qualification-ended", 50, status="failed", code="disk-full"
    )
    evidence.disk_full_intervals = [(60, 65)]
    assert list(checks.check_samples_run_once(evidence))
    evidence.disk_full_intervals = [(40, 45)]
    assert print_report(evidence)


def test_a_delivered_output_may_be_unstored_only_after_a_kill_on_a_full_disk():
    evidence = make_passing_evidence()
    evidence.chat_prompts.add(APPROVED_PROMPT)
    evidence.outcomes["paid"] = Outcome("outcome-unknown", "interrupted")
    evidence.disk_full_intervals = [(60, 65)]
    assert list(checks.check_acknowledged_writes_are_durable(evidence))
    evidence.disk_full_intervals = [(108, 112)]
    assert not list(checks.check_acknowledged_writes_are_durable(evidence))
    evidence.chat_prompts.clear()
    assert list(checks.check_acknowledged_writes_are_durable(evidence))


def test_only_a_job_with_a_grant_may_end_with_a_transient_failure():
    evidence = make_passing_evidence()
    evidence.requests.append(Request(APPROVED_PROMPT, None, was_approved=True, fault=UNAVAILABLE))
    record_call(evidence, delivery="refused", code=UNAVAILABLE)
    evidence.outcomes["paid"] = Outcome("failed", UNAVAILABLE)
    assert not list(checks.check_job_outcomes_are_expected(evidence))
    remove_event("challenge-granted")(evidence)
    assert list(checks.check_job_outcomes_are_expected(evidence))
