"""The outcomes other than success that an injected fault explains."""

from collections import defaultdict

from chaos.fault_checks import list_calls_during
from chaos.observations import DROPPED, RATE_LIMITED, UNAVAILABLE

CONNECTION_LOST, CONNECTION_FAILED = "connection-lost", "connect-failed"
_DISCONNECT_CODES = CONNECTION_LOST, "reply-cut"


def get_fault_outcomes(evidence):
    """Return, by job, the additional outcomes that an injected fault explains."""
    outcomes = defaultdict(set)
    dropped_prompts = {request.prompt for request in evidence.requests if request.fault == DROPPED}
    for call in evidence.list_calls():
        was_dropped = evidence.prompts.get(call.job) in dropped_prompts or any(
            call.claimed_at <= end and start <= call.settled_at
            for start, end in evidence.provider_stops
        )
        if was_dropped:
            outcomes[call.job] |= {("outcome-unknown", code) for code in _DISCONNECT_CODES}
    for shutdown in evidence.shutdowns:
        for call in () if shutdown.is_drain else list_calls_during(evidence, shutdown):
            outcomes[call.job].add(("outcome-unknown", "shutdown"))

    reasons = {request.fault for request in evidence.requests} & {RATE_LIMITED, UNAVAILABLE}
    if dropped_prompts or evidence.provider_stops:
        reasons |= {CONNECTION_LOST, CONNECTION_FAILED}
    # A person's grant covers one send, so the job ends with that send's unbilled failure.
    granted_jobs = {job for job, _ in evidence.list_events("challenge-granted")}
    for call in evidence.list_calls():
        if (
            call.job in granted_jobs
            and call.delivery in ("refused", "not-sent")
            and call.code in reasons
        ):
            outcomes[call.job].add(("failed", call.code))

    # The endpoint reports these to its client, which retries. Other jobs must recover from them.
    if evidence.shutdowns:
        reasons.add("shutdown")
    for job, prompt in evidence.prompts.items():
        if prompt in evidence.chat_prompts:
            outcomes[job] |= {("failed", reason) for reason in reasons}
    return outcomes


def get_runs_failed_by_full_disk(evidence):
    """Return the runs that failed with `disk-full`, and were running while the disk was full."""
    requests = evidence.list_timed_events("qualification-requested")
    requested_at = {run: timestamp for run, timestamp, _ in requests}
    return {
        run
        for run, ended_at, data in evidence.list_timed_events("qualification-ended")
        for start, end in evidence.disk_full_intervals
        if data.get("code") == "disk-full" and requested_at[run] <= end and start <= ended_at
    }


def get_chats_killed_on_full_disk(evidence):
    """Return the endpoint jobs whose completion, held only in memory, was lost to a kill."""
    return {
        call.job
        for call in evidence.list_calls()
        for start, end in evidence.disk_full_intervals
        if call.claimed_at <= end
        and start <= call.settled_at
        and evidence.prompts.get(call.job) in evidence.chat_prompts
        and evidence.outcomes.get(call.job) == ("outcome-unknown", "interrupted", None)
    }
