"""The expiry of content under a retention and its grace periods."""

from datetime import UTC, datetime, timedelta

from hypothesis import given
from hypothesis import strategies as st

from placet.domain.core.durations import FOREVER
from placet.domain.jobs.retention import (
    NEVER,
    Lifetime,
    Reduction,
    compute_expiry,
    find_pending_reduction,
    start_grace_periods,
)

NOW = datetime(2027, 6, 1, tzinfo=UTC)
HOUR, DAY = timedelta(hours=1), timedelta(days=1)
RETENTIONS = st.integers(1, 10_000).map(lambda hours: hours * HOUR) | st.just(FOREVER)


def make_lifetime(age):
    return Lifetime(NOW - age, NOW - age)


def make_grace_periods(previous_retention):
    reduction = Reduction(recorded_at=NOW, previous_retention=previous_retention)
    return start_grace_periods([reduction], [], NOW)


@given(RETENTIONS, RETENTIONS, st.integers(0, 10_000))
def test_a_reduction_erases_nothing_early_for_a_day_and_extends_no_retention(
    first, second, age_hours
):
    retention, previous_retention = sorted([first, second])
    lifetime = make_lifetime(age_hours * HOUR)
    previous_expiry = compute_expiry(lifetime, previous_retention)
    expiry = compute_expiry(lifetime, retention, make_grace_periods(previous_retention))
    assert min(previous_expiry, NOW + DAY) <= expiry <= previous_expiry
    assert expiry <= max(NOW + DAY, compute_expiry(lifetime, retention))


def test_content_created_after_a_reduction_has_no_grace_period():
    lifetime = make_lifetime(-HOUR)
    assert compute_expiry(lifetime, HOUR, make_grace_periods(FOREVER)) == NOW + 2 * HOUR
    assert compute_expiry(lifetime, FOREVER) == NEVER


def test_a_second_reduction_does_not_extend_the_first_grace_period():
    [first] = make_grace_periods(365 * DAY)
    second = Reduction(recorded_at=NOW + 12 * HOUR, previous_retention=30 * DAY)
    periods = start_grace_periods([first.reduction, second], [first], second.recorded_at)
    assert compute_expiry(make_lifetime(100 * DAY), DAY, periods) == NOW + DAY
    assert compute_expiry(make_lifetime(10 * DAY), DAY, periods) == NOW + 36 * HOUR


def test_a_grace_period_is_shortened_when_the_clock_is_set_back():
    [period] = make_grace_periods(FOREVER)
    [corrected] = start_grace_periods([period.reduction], [period], NOW - 300 * DAY)
    assert corrected.ends_at == NOW - 299 * DAY


def test_only_jobs_in_a_grace_period_are_pending():
    lifetimes = [make_lifetime(age) for age in (DAY, 40 * DAY, 50 * DAY, 400 * DAY)]
    periods = make_grace_periods(365 * DAY)
    pending = find_pending_reduction(lifetimes, 30 * DAY, periods, NOW)
    assert (pending.job_count, pending.erase_at) == (2, NOW + DAY)
    assert find_pending_reduction(lifetimes, 30 * DAY, periods, NOW + DAY) is None
