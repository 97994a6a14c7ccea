"""Campaigns: one qualification run per host and model. A campaign ends with its last run."""

from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field

from ..core.canonical import compute_fingerprint
from ..core.durations import Duration
from ..core.enums import Category
from ..core.events import Event
from ..core.records import Count, Digest, IdSet, PositiveCount, PublicId, Record
from ..core.streams import StreamKind, Summary
from ..errors import BadInput
from ..qualification.policy import QualificationPolicy
from ..qualification.run import DEFAULT_UNREACHABLE_TIMEOUT, HubModel, RunStatus, RunSummary
from ..qualification.suite import Suite
from .matrix import Matrix

# These keep the parent workflow's history and pending children within Temporal's limits.
MAX_HOSTS = 1000
MAX_RUNS = 3000

Name = Annotated[str, Field(min_length=1, max_length=400)]


class FleetRequest(Record):
    """Models, by name or Hugging Face source, and a host selector (default: control's host)."""

    models: tuple[Name, ...] = Field(min_length=1, max_length=100)
    hosts: tuple[Name, ...] = Field(default=(), max_length=MAX_HOSTS)
    suite: Suite | str | None = None
    policy: QualificationPolicy | str | None = None
    categories: tuple[Category, ...] = ()
    context_tokens: PositiveCount | None = None
    patience: Duration = DEFAULT_UNREACHABLE_TIMEOUT
    fresh: bool = False  # reuse no run of an earlier, interrupted campaign


class RequestedModel(NamedTuple):
    """A model to qualify. `name` is the same on every host."""

    name: str
    hub: HubModel | None = None


class CampaignStarted(Event, type="campaign-started"):
    """`runs` may include runs opened earlier. `by` is None for a scheduled campaign."""

    campaign: PublicId
    subject: Digest | None = None
    runs: IdSet
    patience: Duration
    by: PublicId | None = None


class CampaignView(Record):
    id: PublicId
    status: Literal["running", "ended"]
    version: Count  # increases with each step of any run
    patience: Duration
    runs: Count
    runs_ended: Count
    away: IdSet = ()  # the disconnected hosts that have work left
    messages: dict[PublicId, str] = {}  # each failed run's error message, while Temporal retains it
    matrix: Matrix

    @classmethod
    def from_campaign(
        cls, started: CampaignStarted, runs: Collection[RunSummary], matrix: Matrix
    ) -> Self:
        ended = sum(run.status is not RunStatus.RUNNING for run in runs)
        return cls(
            id=started.campaign,
            status="ended" if ended == len(runs) else "running",
            version=ended + sum(run.samples_done + bool(run.samples_planned) for run in runs),
            patience=started.patience,
            runs=len(runs),
            runs_ended=ended,
            matrix=matrix,
        )


def compute_subject_digest(models: Iterable[RequestedModel], selector: Iterable[str]) -> str:
    return compute_fingerprint([sorted(model.name for model in models), sorted(set(selector))])


def validate_run_count(host_count: int, model_count: int) -> None:
    if host_count > MAX_HOSTS or host_count * model_count > MAX_RUNS:
        raise BadInput(
            "too-many-runs",
            f"{host_count * model_count:,} runs on {host_count:,} hosts exceed the limit of "
            f"{MAX_RUNS:,} runs on {MAX_HOSTS:,} hosts per command. Select fewer hosts or models.",
        )


def select_reusable_runs(previous_runs: Collection[RunSummary], at: datetime) -> set[str]:
    """Return the ids of the runs that a repeated campaign reuses: none if the earlier finished."""
    statuses = {run.status for run in previous_runs}
    if statuses <= {RunStatus.COMPLETED, RunStatus.FAILED}:
        return set()

    def is_reusable(run: RunSummary) -> bool:
        if run.status is RunStatus.COMPLETED:
            return not run.is_stale and all(
                at < judgement.valid_until for judgement in run.judgements.values()
            )
        return run.status is RunStatus.FAILED and RunStatus.RUNNING in statuses

    return {run.request.run for run in previous_runs if is_reusable(run)}


def _evolve(state: CampaignStarted | None, event: Event, at: datetime) -> CampaignStarted | None:
    return event if isinstance(event, CampaignStarted) else state


def _summarize(started: CampaignStarted | None) -> Summary:
    if started is None:
        raise TypeError("a campaign has no summary before it is started")
    return Summary("started", {"id": started.campaign}, owner=started.subject)


CAMPAIGN: StreamKind[CampaignStarted | None] = StreamKind("campaign", None, _evolve, _summarize)
