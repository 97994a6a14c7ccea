"""The telemetry hooks that the rest of Placet calls. They do not import OpenTelemetry."""

from collections.abc import Generator, Iterable
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ...domain.core.events import Event
from ...domain.jobs.state import Job

if TYPE_CHECKING:
    from .job_instrumentation import Instrumentation

# Process-wide, like logging.
_instrumentation: Instrumentation | None = None


def get_instrumentation() -> Instrumentation | None:
    """Return the active instrumentation, or None if nothing is exported."""
    return _instrumentation


@contextmanager
def use_instrumentation(instrumentation: Instrumentation) -> Generator[None]:
    global _instrumentation
    _instrumentation = instrumentation
    try:
        yield
    finally:
        _instrumentation = None


def record_job_events(job: Job, events: Iterable[Event]) -> None:
    """Record one commit's `events`, with `job` in its state after them. Call once per commit."""
    if _instrumentation:
        _instrumentation.record_events(job, events)
