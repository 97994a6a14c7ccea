"""Signals the workflows of jobs whose next step may have changed."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ...adapters.ledger.projections import iter_summaries
from ...adapters.temporal.job_workflows import JobWorkflows
from ...domain.batches.state import BatchStep
from ...domain.batches.stream import BATCH
from ...domain.core.streams import Stream
from ...domain.errors import PlacetError, Unavailable
from ...domain.jobs.commands import Authorize
from ...domain.jobs.events import Status
from ...domain.jobs.reauthorization import (
    can_affect_waiting_jobs,
    is_suspended_until_reconfigured,
    may_use_candidates,
)
from ...domain.jobs.state import Job
from ...domain.registry import state as r
from ..control.control import Control
from ..control.job_session import JobSession
from .runner import JobRunner

JobSummaryPredicate = Callable[[dict[str, Any]], bool]


class JobWorkflowSignaller:
    def __init__(self, control: Control, workflows: JobWorkflows, runner: JobRunner) -> None:
        self._control = control
        self._workflows = workflows
        self._runner = runner
        self._polled_registry: Stream[r.Registry] | None = None

    async def signal_if_idle(self, job_id: str) -> None:
        if not self._runner.is_running(job_id):
            job = (await self._control.open_job(job_id)).job
            if not (job.end_event or await self._is_row_of_running_batch(job)):
                await self._workflows.signal_workflow(job)

    async def _is_row_of_running_batch(self, job: Job) -> bool:
        """The batch drives such a row itself, within its limits on concurrency and reservations."""
        if job.submission.batch is None:
            return False
        batch = (await self._control.ledger.load(BATCH, job.submission.batch)).state
        return batch is not None and batch.step is BatchStep.RUN

    async def poll_registry(self) -> None:
        """Signal the waiting jobs that a change to the registry affects."""
        live_registry = self._control.registry
        await live_registry.refresh()
        with suppress(Unavailable):  # an invalid file is reported to whoever submits a job
            latest = await live_registry.sync_configuration()
            if self._polled_registry is None:
                await self._signal_waiting_jobs(_match_every_job)
            elif latest.version > self._polled_registry.version and (
                is_affected := await self._build_job_filter(self._polled_registry)
            ):
                await self._signal_waiting_jobs(is_affected)
            self._polled_registry = latest

    async def _build_job_filter(self, stream: Stream[r.Registry]) -> JobSummaryPredicate | None:
        """Read the events since `stream`, as the state does not show a reverted change."""
        admitted: set[str] = set()
        for recorded in await self._control.ledger.read_history(stream.name, after=stream.version):
            if isinstance(recorded.event, r.AdmissionDecided):
                admitted.add(recorded.event.admission.candidate_id)
            elif can_affect_waiting_jobs(recorded.event, stream.state):
                return _match_every_job
            stream = stream.replay([recorded])
        return (lambda summary: may_use_candidates(summary, admitted)) if admitted else None

    async def _signal_waiting_jobs(self, is_affected: JobSummaryPredicate) -> None:
        ledger = self._control.ledger
        async for row in iter_summaries(ledger, "job", status=Status.AWAITING_APPROVAL):
            # A batch's rows have no workflows. The batch's own workflow checks them.
            if not row.body["batch"] and is_affected(row.body):
                session = await self._control.open_job(row.body["id"])
                job = session.job
                if await self._can_advance(session):
                    await self._workflows.signal_workflow(job)

    async def _can_advance(self, session: JobSession) -> bool:
        rules = (await session.get_registry()).rules
        has_same_rules = self._polled_registry and self._polled_registry.state.rules is rules
        if has_same_rules and is_suspended_until_reconfigured(session.job):
            return False
        try:
            await session.apply(Authorize())  # never committed; the workflow decides
        except Exception as error:
            if isinstance(error, PlacetError) and error.retryable:
                raise
            return True  # its workflow handles the same error, and other jobs are not delayed
        return bool(session.stream.pending)


def _match_every_job(_: dict[str, Any]) -> bool:
    return True
