"""The invariants for full disks, shutdowns and rejected requests. Each yields its violations."""

from chaos.observations import ABANDONED, get_authority


def check_completed_jobs_have_outputs(evidence):
    """No `completed` job lacks its output."""
    for job, outcome in evidence.outcomes.items():
        if outcome.status == "completed" and not outcome.output:
            yield job


def check_abandoned_requests_are_not_sent(evidence):
    """No rejected request is sent after its client has abandoned it."""
    for request in evidence.requests:
        if get_authority(request.prompt) == ABANDONED:
            yield f"the provider received {request.prompt!r}"
    for call in evidence.list_calls():
        if get_authority(evidence.prompts.get(call.job, "")) == ABANDONED:
            yield f"{call.job} was claimed"


def list_calls_during(evidence, shutdown):
    """Return the calls that the signalled process claimed, and had not settled by the signal."""
    return [
        call
        for call in evidence.list_calls()
        if call.host == shutdown.host
        and shutdown.started_at <= call.claimed_at <= shutdown.exited_at
        and call.settled_at >= shutdown.signalled_at
    ]


def check_drains_lose_no_call(evidence):
    """A drain loses no call."""
    for shutdown in evidence.shutdowns:
        for call in list_calls_during(evidence, shutdown) if shutdown.is_drain else ():
            if call.delivery is None or call.code in ("interrupted", "shutdown", "cancelled"):
                yield f"{call.job}: delivery {call.delivery}, code {call.code}"


def check_shutdowns_are_not_cancellations(evidence):
    """No shutdown is recorded as a cancellation."""
    cancellations = evidence.list_timed_events("cancel-requested")
    for shutdown in evidence.shutdowns:
        for job, timestamp, _ in cancellations:
            if shutdown.signalled_at <= timestamp <= shutdown.exited_at:
                yield f"{job} was cancelled during the shutdown of {shutdown.host}"
        for call in list_calls_during(evidence, shutdown):
            if call.code == "cancelled":
                yield f"a call of {call.job} was settled as cancelled"


def check_permits_are_used_once(evidence):
    """Each retry uses a new permit."""
    claims = set()
    for job, data in evidence.list_events("dispatch-claimed"):
        if (claim := (job, data["permit"], data["node"])) in claims:
            yield f"{job} claimed {data['node']} twice under {data['permit']}"
        claims.add(claim)


def check_probes(evidence):
    """Readiness and exit statuses showed each fault, and Placet recovered automatically."""
    for probe in evidence.probes:
        if probe.actual != probe.expected:
            yield f"{probe.subject}: expected {probe.expected}, got {probe.actual}"


FAULT_CHECKS = (
    check_completed_jobs_have_outputs,
    check_abandoned_requests_are_not_sent,
    check_drains_lose_no_call,
    check_shutdowns_are_not_cancellations,
    check_permits_are_used_once,
    check_probes,
)
