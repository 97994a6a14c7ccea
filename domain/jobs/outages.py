"""Decisions for a job whose provider's model is unavailable: defer, fail over, or fail.

None of these exhausts the candidate or counts as a replan. `jobs.retry_for` bounds them instead.
"""

from datetime import datetime, timedelta

from ..core.durations import MILLISECOND
from ..core.events import Event
from .commands import ReportOutage
from .events import JobDeferred, JobEnded, JobResumed, Outage, OutageReported, RouteVoided, Status
from .route_validity import DecisionContext, void_route
from .state import Job, SkippedCandidate, Step, get_next_step

INITIAL_BACKOFF = timedelta(milliseconds=500)
MAX_BACKOFF = timedelta(seconds=30)
# The selected plan is the best one, so a shorter outage does not justify paying for another.
FAILOVER_THRESHOLD = timedelta(seconds=10)


def is_prolonged(outage: Outage) -> bool:
    return (outage.duration_ms + outage.retry_after_ms) * MILLISECOND >= FAILOVER_THRESHOLD


def can_discard_route(job: Job) -> bool:
    """Return whether voiding the route would lose neither a person's grant nor a paid result."""
    return not job.has_grant and job.spent == job.spent_before_route


def skip_candidate(job: Job, candidate: str, outage: Outage, at: datetime) -> Job:
    retry_at = at + outage.retry_after_ms * MILLISECOND
    skipped = SkippedCandidate(retry_at, candidate, outage.reason)
    return job.replace(skipped=(*job.skipped, skipped), last_error_code=outage.reason)


def get_retry_time(job: Job) -> datetime | None:
    """Return when the outage that ended `job` may be over, or None if no outage ended it."""
    if any(skipped.reason == job.reason for skipped in job.skipped):
        return min(job.skipped).retry_at
    report = job.attempts[-1].settled.report if job.attempts else None
    if report and report.outage and job.reason in (report.code, report.outage.reason):
        return job.updated_at + report.outage.retry_after_ms * MILLISECOND
    return None


def report_outage(job: Job, command: ReportOutage, context: DecisionContext) -> list[Event]:
    """Decide on a job whose next node has an open circuit breaker."""
    is_current = (command.route, command.node) == (job.route, job.node)
    if job.claim or not is_current or get_next_step(job) is not Step.DISPATCH:
        return []
    candidate = context.plan.get_node(command.node).listing.candidate.id
    reported = OutageReported(candidate=candidate, outage=command.outage)
    if not can_discard_route(job):
        # The route is retained, so the retry times of other skipped candidates are irrelevant.
        waiting = skip_candidate(job.replace(skipped=()), candidate, command.outage, context.at)
        if deferral := _get_deferral(waiting, context):
            return [reported, deferral]
        return [reported, *void_route(job, context.registry, command.outage.reason, candidate)]
    job = skip_candidate(job, candidate, command.outage, context.at)
    return [reported, *replan_after_outage(job, command.outage, context)]


def replan_after_outage(job: Job, outage: Outage, context: DecisionContext) -> list[Event]:
    """Void the route. Unless the job is deferred, its next route excludes the candidate."""
    voided = RouteVoided(reason=outage.reason, is_replan=False)
    deferral = _get_deferral(job, context)
    if deferral is None or is_prolonged(outage):
        return [voided]
    has_waited_enough = job.outage_time + (deferral.until - context.at) >= FAILOVER_THRESHOLD
    return [voided] if has_waited_enough else [voided, deferral]


def reject_failover(job: Job, context: DecisionContext) -> list[Event]:
    """Decide on a job that found no usable plan without its skipped candidates.

    Return no event if it has skipped none, or if it may wait no longer.
    """
    if not job.skipped:
        return []
    reason = min(job.skipped).reason
    if job.needs_caller:
        return [JobEnded(status=Status.FAILED, reason=reason)]
    deferral = _get_deferral(job, context)
    return [RouteVoided(reason=reason, is_replan=False), deferral] if deferral else []


def resume(job: Job, context: DecisionContext) -> list[Event]:
    is_due = (
        get_next_step(job) is Step.BACKOFF and job.deferral and context.at >= job.deferral.until
    )
    return [JobResumed()] if is_due else []


def _get_deferral(job: Job, context: DecisionContext) -> JobDeferred | None:
    """Return a deferral until the earliest retry time, or None if the job may not wait for it."""
    if job.needs_caller or not job.skipped:
        return None
    retry_at, _, reason = min(job.skipped)
    failure_count = sum(1 for attempt in job.attempts if attempt.settled.retryable)
    backoff = min(INITIAL_BACKOFF * 2 ** min(max(failure_count - 1, 0), 16), MAX_BACKOFF)
    until = max(retry_at, context.at + backoff)
    if job.outage_time + (until - context.at) > context.registry.rules.jobs.max_outage_time:
        return None
    return JobDeferred(reason=reason, until=until)
