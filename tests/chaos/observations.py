"""External observations of one run: from the clients, from the provider and of the final state."""

import math
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from fractions import Fraction
from typing import NamedTuple

REQUEST_PRICE = Fraction(1, 100)  # in USD
BUDGETED_KEY = "budgeted"  # the API key whose budget covers about half of its jobs
LOCAL_OUTPUT = "An answer from this device."

# A job's egress authority, which is the first word of the job's prompt.
CONSENTED, APPROVED, DENIED, CLASSIFIED = "consented", "approved", "denied", "classified"
# Endpoint requests that get a 403. After a consent, only the REPEATED ones are sent again.
ABANDONED, REPEATED = "abandoned", "repeated"
ABANDONED_CATEGORY = "architecture"

# The provider's faults. It bills a dropped request, and neither of the others.
RATE_LIMITED, UNAVAILABLE, DROPPED = "http-429", "http-503", "dropped"


class Request(NamedTuple):
    """A request that the provider received. `output` is unique, or None if a fault applied."""

    prompt: str
    output: str | None
    was_approved: bool  # a client had already sent a decision for this prompt
    fault: str | None = None

    @property
    def is_billed(self):
        return self.fault not in (RATE_LIMITED, UNAVAILABLE)


class Call(NamedTuple):
    """One claim in the ledger, with its settlement if it has one. Times are Unix timestamps."""

    job: str
    host: str
    claimed_at: float
    settled_at: float = math.inf
    delivery: str | None = None
    code: str | None = None


class Shutdown(NamedTuple):
    """One host process that got SIGTERM (`is_drain`) or SIGQUIT. Times are Unix timestamps."""

    host: str
    is_drain: bool
    started_at: float
    signalled_at: float
    exited_at: float


class Probe(NamedTuple):
    """An HTTP status, an exit status or a condition code. `actual` is None if there was none."""

    subject: str
    expected: int | str
    actual: object


class Outcome(NamedTuple):
    status: str
    reason: str | None = None
    output: str | None = None


@dataclass
class Evidence:
    budget: Fraction = Fraction(0)
    kills: Counter = field(default_factory=Counter)
    faults: Counter = field(default_factory=Counter)
    shutdowns: list[Shutdown] = field(default_factory=list)
    # Each interval is a pair of Unix timestamps.
    provider_stops: list[tuple[float, float]] = field(default_factory=list)
    disk_full_intervals: list[tuple[float, float]] = field(default_factory=list)
    probes: list[Probe] = field(default_factory=list)
    requests: list[Request] = field(default_factory=list)

    # What Placet acknowledged to its clients during fault injection.
    accepted_prompts: dict[str, str] = field(default_factory=dict)  # by job id
    decisions: dict[str, str] = field(default_factory=dict)  # approve or deny, by challenge
    acknowledged_outputs: dict[str, str] = field(default_factory=dict)  # by job id
    campaigns: set[str] = field(default_factory=set)
    approval_prompts: set[str] = field(default_factory=set)  # with a decision sent
    chat_prompts: set[str] = field(default_factory=set)  # sent through /v1
    client_errors: list[str] = field(default_factory=list)  # non-retryable errors and timeouts

    # The final state.
    events: list[dict] = field(default_factory=list)
    outcomes: dict[str, Outcome] = field(default_factory=dict)  # of every job in the ledger
    prompts: dict[str, str] = field(default_factory=dict)  # from the hosts' content stores
    audit_exit_statuses: dict[str, int] = field(default_factory=dict)  # by subcommand
    logs: dict[str, str] = field(default_factory=dict)
    leaked_processes: list[str] = field(default_factory=list)

    def list_events(self, *types):
        """Return the stream's id and the data of each event of `types`."""
        return [
            (event["stream"].partition("/")[2], event["data"])
            for event in self.events
            if event["type"] in types
        ]

    def list_timed_events(self, *types):
        """Return the stream's id, the Unix timestamp and the data of each event of `types`."""
        return [
            (
                event["stream"].partition("/")[2],
                datetime.fromisoformat(event["at"]).timestamp(),
                event["data"],
            )
            for event in self.events
            if event["type"] in types
        ]

    def list_calls(self):
        submissions = self.list_events("job-submitted")
        hosts = {job: data["submission"]["needs"]["host"] for job, data in submissions}
        calls, open_calls = [], {}
        for job, timestamp, data in self.list_timed_events("dispatch-claimed", "node-settled"):
            if report := data.get("report"):
                settlement = timestamp, report["delivery"], report.get("code")
                calls.append(Call(job, hosts[job], open_calls.pop(job).claimed_at, *settlement))
            else:
                open_calls[job] = Call(job, hosts[job], timestamp)
        return [*calls, *open_calls.values()]


def get_authority(prompt):
    return prompt.partition(" ")[0]
