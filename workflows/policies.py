"""Task queues, timeouts and retry policies. Temporal's default is unlimited retries."""

from datetime import timedelta
from typing import NotRequired, TypedDict

from temporalio.common import RetryPolicy


def get_control_queue(ledger_id: str) -> str:
    return f"control/{ledger_id}"


def get_host_queue(host_id: str) -> str:
    return f"host/{host_id}"


class StepOptions(TypedDict):
    start_to_close_timeout: timedelta
    schedule_to_close_timeout: timedelta
    local_retry_threshold: NotRequired[timedelta]
    retry_policy: RetryPolicy


class HostOptions(TypedDict):
    task_queue: str
    schedule_to_start_timeout: timedelta
    start_to_close_timeout: timedelta
    heartbeat_timeout: timedelta
    retry_policy: RetryPolicy


# For a short local activity on the ledger. Its retries cover a one-day Postgres outage.
LEDGER_STEP_OPTIONS = StepOptions(
    start_to_close_timeout=timedelta(seconds=30),
    schedule_to_close_timeout=timedelta(days=1),
    # A longer backoff uses a timer. In the worker it would hold a slot and block shutdown.
    local_retry_threshold=timedelta(seconds=1),
    retry_policy=RetryPolicy(
        initial_interval=timedelta(milliseconds=200),
        maximum_interval=timedelta(seconds=15),
        maximum_attempts=6_000,
    ),
)

# For recording a failure. If that write fails too, the ledger may have caused the original error.
# The workflow then fails with nothing recorded, and the sweeper starts another.
SINGLE_ATTEMPT_OPTIONS = StepOptions(
    start_to_close_timeout=timedelta(seconds=30),
    schedule_to_close_timeout=timedelta(minutes=1),
    retry_policy=RetryPolicy(maximum_attempts=1),
)

HEARTBEAT_TIMEOUT = timedelta(seconds=10)


def build_host_options(
    host_id: str, *, run_timeout: timedelta, queue_timeout: timedelta = timedelta(hours=1)
) -> HostOptions:
    """Return the options for an idempotent activity on `host_id` that sends heartbeats."""
    return HostOptions(
        task_queue=get_host_queue(host_id),
        schedule_to_start_timeout=queue_timeout,
        start_to_close_timeout=run_timeout,
        heartbeat_timeout=HEARTBEAT_TIMEOUT,
        retry_policy=RetryPolicy(
            initial_interval=timedelta(milliseconds=500),
            maximum_interval=timedelta(seconds=15),
            maximum_attempts=100,
        ),
    )
