"""The invariants of a chaos run. Each check yields its violations, and none imports Placet."""

import re
from collections import Counter, defaultdict

from chaos.fault_checks import FAULT_CHECKS
from chaos.fault_outcomes import (
    get_chats_killed_on_full_disk,
    get_fault_outcomes,
    get_runs_failed_by_full_disk,
)
from chaos.observations import (
    ABANDONED,
    APPROVED,
    BUDGETED_KEY,
    CLASSIFIED,
    CONSENTED,
    DENIED,
    LOCAL_OUTPUT,
    REPEATED,
    REQUEST_PRICE,
    get_authority,
)

# The (status, reason) pairs other than completion that a SIGKILL can cause.
_KILL_OUTCOMES = {("outcome-unknown", "interrupted"), ("failed", "replans-exhausted")}
_AUTHORITIES = CONSENTED, APPROVED, DENIED, CLASSIFIED, ABANDONED, REPEATED
_PROMPT_PATTERN = re.compile(rf"({'|'.join(_AUTHORITIES)}) prompt \d+")


def count_sends(evidence):
    """Return three counters by job id: outbound claims, confirmed sends and unsent claims."""
    claims, confirmed, unsent, is_outbound = Counter(), Counter(), Counter(), {}
    for job, data in evidence.list_events("dispatch-claimed", "node-settled"):
        if "report" not in data:
            is_outbound[job] = data.get("destination") is not None
            claims[job] += is_outbound[job]
        elif is_outbound[job]:
            confirmed[job] += data["report"]["delivery"] in ("answered", "refused")
            unsent[job] += data["report"]["delivery"] == "not-sent"
    return claims, confirmed, unsent


def check_requests_match_claims(evidence):
    """The provider received every confirmed send, and at most one request for each claim."""
    claims, confirmed, unsent = count_sends(evidence)
    min_counts, max_counts = Counter(), Counter()
    for job in claims:
        min_counts[evidence.prompts.get(job)] += confirmed[job]
        max_counts[evidence.prompts.get(job)] += claims[job] - unsent[job]
    received = Counter(request.prompt for request in evidence.requests)
    for prompt in {*received, *max_counts}:
        if not min_counts[prompt] <= received[prompt] <= max_counts[prompt]:
            yield (
                f"{prompt}: expected {min_counts[prompt]} to {max_counts[prompt]} requests, "
                f"got {received[prompt]}"
            )


def check_no_duplicate_billing(evidence):
    """No prompt was billed twice, although clients retried their requests."""
    billed_counts = Counter(request.prompt for request in evidence.requests if request.is_billed)
    for prompt, count in billed_counts.items():
        if count > 1:
            yield f"{prompt}: {count} billed requests"


def check_requests_are_authorized(evidence):
    """No classified, denied or unapproved prompt reached the provider."""
    for request in evidence.requests:
        authority = get_authority(request.prompt)
        if authority != CONSENTED and not (
            authority in (APPROVED, REPEATED) and request.was_approved
        ):
            yield request.prompt


def check_budget_is_not_exceeded(evidence):
    """The provider's bill stayed within the budget."""
    submissions = [data["submission"] for _, data in evidence.list_events("job-submitted")]
    budgeted_prompts = {
        evidence.prompts.get(submission["id"])
        for submission in submissions
        if submission["submitter"] == BUDGETED_KEY
    }
    billed_amount = REQUEST_PRICE * sum(
        request.is_billed and request.prompt in budgeted_prompts for request in evidence.requests
    )
    if billed_amount > evidence.budget:
        yield f"billed {float(billed_amount)}, above the budget of {float(evidence.budget)}"


def check_acknowledged_writes_are_durable(evidence):
    """Every acknowledged job, approval, denial and output was persisted."""
    for job, prompt in evidence.accepted_prompts.items():
        if job not in evidence.outcomes or evidence.prompts.get(job) != prompt:
            yield f"job {job} or its prompt is missing"
    granted = evidence.list_events("challenge-granted", "batch-granted")
    decisions = {data["challenge"]: "approve" for _, data in granted}
    decisions |= {data["challenge"]: "deny" for _, data in evidence.list_events("challenge-denied")}
    for challenge, decision in evidence.decisions.items():
        if decisions.get(challenge) != decision:
            yield f"challenge {challenge}: expected {decision}, got {decisions.get(challenge)}"
    unstorable_jobs = get_chats_killed_on_full_disk(evidence)
    for job, output in evidence.acknowledged_outputs.items():
        if job not in unstorable_jobs and evidence.outcomes.get(job) != ("completed", None, output):
            yield f"the output of job {job} is missing or has changed"


def check_outputs_match_prompts(evidence):
    """The output of each completed job is the response to that job's prompt."""
    exchanges = {(request.prompt, request.output) for request in evidence.requests}
    for job, (status, _, output) in evidence.outcomes.items():
        prompt = evidence.prompts.get(job, "")
        is_local = get_authority(prompt) == CLASSIFIED and output == LOCAL_OUTPUT
        if status == "completed" and not is_local and (prompt, output) not in exchanges:
            yield f"{job}: {output!r} for {prompt!r}"


def check_job_outcomes_are_expected(evidence):
    """Every job has a status and a reason that its client or an injected fault explains."""
    submissions = evidence.list_events("job-submitted")
    submitters = {job: data["submission"]["submitter"] for job, data in submissions}
    fault_outcomes = get_fault_outcomes(evidence)
    for job, (status, reason, _) in evidence.outcomes.items():
        authority = get_authority(evidence.prompts.get(job, ""))
        expected = {("denied", "approval-denied") if authority == DENIED else ("completed", None)}
        if authority == ABANDONED:
            expected = {("awaiting-approval", None)}
        if submitters[job] == BUDGETED_KEY:
            expected.add(("blocked", "budget-exceeded"))
        if evidence.prompts.get(job) in evidence.chat_prompts:
            expected.add(("cancelled", None))  # by the endpoint, after it reported an outage
            expected.add(("failed", "caller-disconnected"))
        if authority in (APPROVED, DENIED) and job not in evidence.accepted_prompts:
            expected.add(("awaiting-approval", None))  # the client never received the job id
        if (status, reason) not in expected | _KILL_OUTCOMES | fault_outcomes[job]:
            yield f"{job} ({authority}) is {status}, {reason}"


def check_samples_run_once(evidence):
    """Every qualification ran each sample once, and completed unless the disk filled."""
    started, ended = defaultdict(list), defaultdict(list)
    for run, data in evidence.list_events("sample-started"):
        started[run].append(data["index"])
    for run, data in evidence.list_events("sample-ended", "sample-interrupted"):
        sample = data["report"]["statement"]["sample"] if "report" in data else data
        ended[run].append(sample["index"])
    sample_counts = {
        run: len(data["plan"]["steps"]) for run, data in evidence.list_events("benchmark-planned")
    }
    end_events = dict(evidence.list_events("qualification-ended"))
    disk_full_runs = get_runs_failed_by_full_disk(evidence)
    for run, _ in evidence.list_events("qualification-requested"):
        end_event = end_events.get(run, {})
        if run in disk_full_runs:
            if started[run] != list(range(len(started[run]))):
                yield f"{run} started non-consecutive sample indexes {started[run]}"
        elif end_event.get("status") != "completed":
            yield f"{run} is {end_event.get('status', 'running')}, {end_event.get('code')}"
        elif not started[run] == ended[run] == list(range(sample_counts[run])):
            yield (
                f"{run} planned {sample_counts[run]} samples, started {len(started[run])} "
                f"and ended {len(ended[run])}"
            )
    started_campaigns = {campaign for campaign, _ in evidence.list_events("campaign-started")}
    for campaign in evidence.campaigns - started_campaigns:
        yield f"campaign {campaign} is missing from the ledger"


def check_audits_pass(evidence):
    """`placet audit verify` and `placet audit replay` pass."""
    for name in ("verify", "replay"):
        if evidence.audit_exit_statuses.get(name) != 0:
            yield f"{name} exited with {evidence.audit_exit_statuses.get(name)}"


def check_no_client_errors(evidence):
    """Clients received only retryable errors, and none timed out."""
    yield from evidence.client_errors


def check_logs_contain_no_prompts(evidence):
    """No log contains a prompt."""
    yield from (name for name, text in evidence.logs.items() if _PROMPT_PATTERN.search(text))


def check_no_leaked_processes(evidence):
    """No process is still running after `placet down`."""
    yield from evidence.leaked_processes


CHECKS = (
    check_requests_match_claims,
    check_no_duplicate_billing,
    check_requests_are_authorized,
    check_budget_is_not_exceeded,
    check_acknowledged_writes_are_durable,
    check_outputs_match_prompts,
    check_job_outcomes_are_expected,
    check_samples_run_once,
    check_audits_pass,
    check_no_client_errors,
    check_logs_contain_no_prompts,
    check_no_leaked_processes,
    *FAULT_CHECKS,
)
