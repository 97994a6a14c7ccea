"""When stored content expires, and the grace period that follows a shorter retention."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from pydantic import Field

from ..core.durations import FOREVER, Retention, format_duration
from ..core.host_requests import HostRequest
from ..core.records import Count, Instant, PublicId, Record
from .events import Status

GRACE_PERIOD = timedelta(days=1)
# Content is stored before its job is recorded: for a batch, before the whole upload has ended.
MIN_ORPHAN_AGE = timedelta(hours=1)
MAX_LIFETIMES_PER_REQUEST = 2_000
NEVER = datetime.max.replace(tzinfo=UTC)


class Lifetime(NamedTuple):
    """When a job was submitted, and when its retention started."""

    created_at: datetime
    ended_at: datetime


class Reduction(Record):
    """A recorded change of `jobs.retention` to less than `previous_retention`."""

    recorded_at: Instant
    previous_retention: Retention


class GracePeriod(Record):
    """Until `ends_at`, content from before the reduction keeps the previous retention."""

    reduction: Reduction
    ends_at: Instant


class RetentionHistory(Record):
    retention: Retention
    reductions: tuple[Reduction, ...]
    at: Instant  # control's clock
    expiry_clock: Instant  # control's clock without its recent forward jumps


class Lifetimes(Record):
    jobs: dict[str, Lifetime | None]  # None for an open job; an unknown id is omitted


class ReadRetentionHistory(HostRequest[RetentionHistory], method="read-retention-history"):
    pass


class ReadLifetimes(HostRequest[Lifetimes], method="read-lifetimes"):
    jobs: tuple[str, ...] = Field(max_length=MAX_LIFETIMES_PER_REQUEST)


class PendingReduction(Record):
    """The content of `job_count` jobs is in a grace period that ends by `erase_at`."""

    retention: Retention
    job_count: Count
    erase_at: Instant


class RetentionQuery(Record):
    retention: Retention | None = None  # evaluated in place of `jobs.retention`


class RetentionReport(Record):
    """`expired_count` counts the host's jobs that are past `retention`, ignoring grace periods."""

    host: PublicId
    retention: Retention
    expired_count: Count
    pending: PendingReduction | None = None  # always of the configured retention


class ErasureReport(Record):
    host: PublicId
    erased_count: Count


def is_erasable(status: Status) -> bool:
    """Return whether a job with `status` no longer needs its content."""
    return status not in (Status.RUNNING, Status.AWAITING_APPROVAL)


def compute_expiry(
    lifetime: Lifetime, retention: timedelta, grace_periods: Iterable[GracePeriod] = ()
) -> datetime:
    """Return the time from which the content may be erased, or `NEVER`."""
    expiry = _add_retention(lifetime.ended_at, retention)
    for period in grace_periods:
        if lifetime.created_at <= period.reduction.recorded_at:
            previous = _add_retention(lifetime.ended_at, period.reduction.previous_retention)
            expiry = max(expiry, min(previous, period.ends_at))
    return expiry


def start_grace_periods(
    reductions: Iterable[Reduction], existing: Iterable[GracePeriod], at: datetime
) -> tuple[GracePeriod, ...]:
    """Return a period for each reduction. One that is not in `existing` starts at `at`.

    A period that started under a clock that was ahead is shortened to `GRACE_PERIOD` from `at`.
    """
    latest_end = at + GRACE_PERIOD
    end_times = {period.reduction.recorded_at: period.ends_at for period in existing}
    return tuple(
        GracePeriod(
            reduction=reduction,
            ends_at=min(end_times.get(reduction.recorded_at, NEVER), latest_end),
        )
        for reduction in reductions
    )


def find_pending_reduction(
    lifetimes: Iterable[Lifetime],
    retention: timedelta,
    grace_periods: Iterable[GracePeriod],
    at: datetime,
) -> PendingReduction | None:
    """Count the jobs whose expiry is after `at` and is postponed by a grace period."""
    periods = tuple(grace_periods)
    expiries = [
        expiry
        for lifetime in lifetimes
        if (expiry := compute_expiry(lifetime, retention, periods))
        > max(at, compute_expiry(lifetime, retention))
    ]
    if not expiries:
        return None
    return PendingReduction(retention=retention, job_count=len(expiries), erase_at=max(expiries))


def describe_pending_reduction(pending: PendingReduction) -> str:
    return (
        f"jobs.retention was reduced to {format_duration(pending.retention)}: the content of "
        f"{format_job_count(pending.job_count)} will be erased by "
        f"{pending.erase_at:%Y-%m-%d %H:%M} UTC. Increase jobs.retention to keep it, or run "
        "`placet jobs erase --expired` to erase it now."
    )


def format_job_count(job_count: int) -> str:
    return "1 job" if job_count == 1 else f"{job_count:,} jobs"


def _add_retention(start: datetime, retention: timedelta) -> datetime:
    return NEVER if retention == FOREVER else start + retention
