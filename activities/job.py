"""A job's steps under the names that its workflow calls them by."""

import asyncio

from temporalio import activity

from ..domain.jobs.commands import Fail, Finish, Settle
from ..domain.jobs.events import Delivery
from ..domain.jobs.state import Job, Step
from ..domain.jobs.workflow_state import JobWorkflowState
from ..services.control.control import Control
from ..services.control.job_session import JobSession
from ..services.jobs.job_context import build_interrupted_result
from ..services.jobs.runner import JobRunner
from ..services.jobs.steps import CONTROL_STEPS
from .error_policy import translate_step_errors
from .heartbeat import send_heartbeats


async def fail_job_without_host(session: JobSession, reason: str) -> None:
    """Ends a job without its host. A paid call that was under way is left `outcome-unknown`."""
    if claim := session.job.claim:
        await session.apply(
            Settle(token=claim.token, report=build_interrupted_result(Delivery.CUT).report)
        )
    await session.apply(Finish())
    await session.apply(Fail(reason=reason))
    await session.commit()


class JobControlActivities:
    """The short steps, which run beside the workflow, in control's process."""

    def __init__(self, control: Control, own_host: str, runner: JobRunner) -> None:
        self._control = control
        self._own_host = own_host
        self._runner = runner

    @activity.defn(name="route_job")
    async def route_job(self, job_id: str) -> JobWorkflowState:
        return await self._decide(job_id, Step.ROUTE)

    @activity.defn(name="declare_own_manifest")
    async def declare_own_manifest(self, job_id: str) -> JobWorkflowState:
        """For a job of the host that shares this process, which spares a trip through a queue."""
        with translate_step_errors(job_id):
            return JobWorkflowState.from_job(await self._runner.execute_step(job_id, Step.DECLARE))

    @activity.defn(name="authorize_job")
    async def authorize_job(self, job_id: str) -> JobWorkflowState:
        # Deciding to go on waiting commits nothing, so nothing else would notice a stale registry.
        with translate_step_errors(job_id):
            await self._control.registry.refresh()
        return await self._decide(job_id, Step.AUTHORIZE)

    @activity.defn(name="resume_job")
    async def resume_job(self, job_id: str) -> JobWorkflowState:
        return await self._decide(job_id, Step.BACKOFF)

    @activity.defn(name="replan_job")
    async def replan_job(self, job_id: str) -> JobWorkflowState:
        return await self._decide(job_id, Step.REPLAN)

    @activity.defn(name="finish_job")
    async def finish_job(self, job_id: str) -> JobWorkflowState:
        return await self._decide(job_id, Step.FINISH)

    @activity.defn(name="fail_job")
    async def fail_job(self, job_id: str, reason: str) -> JobWorkflowState:
        session = await self._control.open_job(job_id)
        await fail_job_without_host(session, reason)
        return JobWorkflowState.from_job(session.job)

    async def _decide(self, job_id: str, step: Step) -> JobWorkflowState:
        with translate_step_errors(job_id):
            session = await self._control.open_job(job_id)
            await session.apply(CONTROL_STEPS[step])
            await session.commit()
        return JobWorkflowState.from_job(session.job).replace(
            beside_control=session.job.host == self._own_host
        )


class JobHostActivities:
    """On the job's own host. These touch its content."""

    def __init__(self, runner: JobRunner) -> None:
        self._runner = runner
        self._running: set[asyncio.Task[Job]] = set()

    @activity.defn(name="declare_manifest")
    async def declare_manifest(self, job_id: str) -> JobWorkflowState:
        return await self._take(job_id, Step.DECLARE)

    @activity.defn(name="dispatch_and_settle")
    async def dispatch_and_settle(self, job_id: str) -> JobWorkflowState:
        return await self._take(job_id, Step.DISPATCH)

    async def close(self) -> None:
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    def _forget(self, task: asyncio.Task[Job]) -> None:
        self._running.discard(task)
        if not task.cancelled():
            task.exception()  # its activity may be gone, and the retry meets any fault again

    async def _take(self, job_id: str, step: Step) -> JobWorkflowState:
        # Losing touch with Temporal cancels an activity, and must not cut a call that is paid for.
        task = asyncio.create_task(self._runner.execute_step(job_id, step))
        self._running.add(task)
        task.add_done_callback(self._forget)
        with send_heartbeats(), translate_step_errors(job_id):
            return JobWorkflowState.from_job(await asyncio.shield(task))
