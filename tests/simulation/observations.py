"""What the simulation observes outside the ledger. Times are seconds on the event loop's clock."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple


class RetryAfter(NamedTuple):
    """A Retry-After header that a process has received."""

    process_id: int
    candidate: str
    url: str
    received_s: float
    expires_s: float


class AbortedCall(NamedTuple):
    """A call whose client disconnected before the response was complete."""

    job: str
    process_id: int
    aborted_s: float


@dataclass
class CallerConnection:
    """One HTTP request to the endpoint: a job's submission, or a repeat of it."""

    job: str
    opened_s: float
    closed_s: float = math.inf


@dataclass
class ShutdownRecord:
    requested_s: float
    forced_s: float = math.inf  # when `--now` or a crash ended the drain
    has_exited: bool = False


@dataclass
class Observations:
    retry_afters: list = field(default_factory=list)
    aborted_calls: list = field(default_factory=list)
    connections: list = field(default_factory=list)
    shutdowns: dict = field(default_factory=dict)  # by process id
    cancelled_jobs: set = field(default_factory=set)  # those that a person asked to cancel
    erased_jobs: set = field(default_factory=set)
