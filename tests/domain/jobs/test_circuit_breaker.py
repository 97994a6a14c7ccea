from hypothesis import given
from hypothesis import strategies as st

from placet.domain.jobs.circuit_breaker import (
    FAILURE_THRESHOLD,
    MAX_DELAY_MS,
    PROBE_ACCEPTANCE_AFTER_STATUS_MS,
    CircuitBreaker,
    Failure,
)

UNAVAILABLE = Failure("http-503")
ABORTED = Failure("connection-lost", was_aborted=True)


def fail_call(breaker, failure, now_ms):
    breaker.record_failure(breaker.try_acquire(now_ms), failure, now_ms)


def create_open_breaker():
    breaker = CircuitBreaker()
    for _ in range(FAILURE_THRESHOLD):
        fail_call(breaker, UNAVAILABLE, 0)
    return breaker


def test_isolated_failures_leave_the_breaker_closed():
    breaker = CircuitBreaker()
    for _ in range(10):
        fail_call(breaker, UNAVAILABLE, 0)
        breaker.record_success(breaker.try_acquire(0), 0)
    assert breaker.get_outage(0) is None


def test_each_failed_probe_doubles_the_delay_up_to_the_maximum():
    breaker, now_ms, delays_ms = create_open_breaker(), 0, []
    for _ in range(8):
        delays_ms.append(breaker.get_outage(now_ms).retry_after_ms)
        now_ms += delays_ms[-1]
        assert breaker.try_acquire(now_ms - 1) is None
        fail_call(breaker, UNAVAILABLE, now_ms)
    assert delays_ms == [500, 1000, 2000, 4000, 8000, 16000, MAX_DELAY_MS, MAX_DELAY_MS]


def test_only_the_probe_closes_the_breaker():
    breaker = CircuitBreaker()
    earlier_call = breaker.try_acquire(0)
    fail_call(breaker, ABORTED, 0)
    breaker.record_success(earlier_call, 0)
    assert breaker.try_acquire(4999) is None
    probe = breaker.try_acquire(5000)
    assert breaker.try_acquire(600_000) is None
    breaker.record_success(probe, 600_000)
    assert not breaker.is_open


def test_a_probe_that_ends_without_a_result_is_replaced():
    breaker = create_open_breaker()
    breaker.release(breaker.try_acquire(500))
    assert breaker.is_open
    assert breaker.try_acquire(500) is not None


def test_slow_probe_that_is_not_rejected_closes_the_breaker():
    breaker = create_open_breaker()
    breaker.try_acquire(500)
    assert breaker.try_acquire(500 + PROBE_ACCEPTANCE_AFTER_STATUS_MS - 1) is None
    assert breaker.try_acquire(500 + PROBE_ACCEPTANCE_AFTER_STATUS_MS) is not None
    assert not breaker.is_open


rate_limits = st.integers(1, 20_000).map(lambda delay_ms: Failure("http-429", delay_ms))
results = st.sampled_from(["success", "release", UNAVAILABLE, ABORTED]) | rate_limits
operations = st.tuples(st.integers(0, 3000), st.none() | st.tuples(st.integers(0, 9), results))


@given(st.lists(operations, min_size=30, max_size=120))
def test_no_call_starts_during_retry_after_or_concurrently_with_a_probe(steps):
    breaker, permissions, now_ms, blocked_until_ms = CircuitBreaker(), [], 0, 0
    for elapsed_ms, completion in steps:
        now_ms += elapsed_ms
        if completion is None or not permissions:
            if permission := breaker.try_acquire(now_ms):
                assert now_ms >= blocked_until_ms
                permissions.append(permission)
            assert not breaker.is_open or sum(map(breaker.is_call_allowed, permissions)) <= 1
            continue
        index, result = completion
        permission = permissions.pop(index % len(permissions))
        if result == "success":
            breaker.record_success(permission, now_ms)
        elif result == "release":
            breaker.release(permission)
        else:
            breaker.record_failure(permission, result, now_ms)
            blocked_until_ms = max(blocked_until_ms, now_ms + (result.retry_after_ms or 0))
