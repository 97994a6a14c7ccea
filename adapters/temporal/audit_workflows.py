"""Schedules audit workflows, and starts one on demand."""

from datetime import timedelta

from temporalio.client import ScheduleIntervalSpec, ScheduleSpec
from temporalio.service import RPCError

from ...domain.errors import Unavailable
from ...domain.transparency.audit_results import AuditResult
from .client import translate_temporal_errors
from .schedules import build_schedule, reconcile_schedule
from .workflow_client import WorkflowClient


class AuditWorkflows(WorkflowClient):
    async def schedule_audits(self, schedule_id: str, interval: timedelta, *, paused: bool) -> None:
        spec = ScheduleSpec(intervals=[ScheduleIntervalSpec(interval)])
        schedule = build_schedule("audit", schedule_id, self._task_queue, spec, paused=paused)
        await reconcile_schedule(self._client, schedule_id, schedule)

    async def start_audit(self, workflow_id: str) -> None:
        with translate_temporal_errors():
            await self._start("audit", workflow_id)

    async def run_audit(self, workflow_id: str) -> AuditResult:
        try:
            handle = await self._start("audit", workflow_id, result_type=AuditResult)
            return await handle.result()
        except RPCError:
            raise Unavailable(
                "temporal-unreachable",
                "Temporal did not answer. `placet audit verify` and `replay` work without it.",
            ) from None
