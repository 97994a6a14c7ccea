"""One audit: verify and replay the ledger, publish its checkpoint, record the result."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError

with workflow.unsafe.imports_passed_through():
    from ..activities.audit import AuditActivities
    from ..domain.transparency.audit_results import AuditResult, Publication, UnrecordedAudit
    from .policies import HEARTBEAT_TIMEOUT, LEDGER_STEP_OPTIONS

_FEW_ATTEMPTS = RetryPolicy(initial_interval=timedelta(seconds=1), maximum_attempts=3)


@workflow.defn(name="audit")
class AuditWorkflow:
    """A step that fails is part of the result, so that silence never looks like a pass."""

    @workflow.run
    async def run(self) -> AuditResult:
        result = None
        if examination := await self._examine():
            publication = await self._publish(examination.checkpoint)
            result = examination.result.replace(publication=publication)
        return await workflow.execute_local_activity_method(
            AuditActivities.record_result,
            args=[workflow.info().run_id, result],
            **LEDGER_STEP_OPTIONS,
        )

    async def _examine(self) -> UnrecordedAudit | None:
        try:
            return await workflow.execute_activity_method(
                AuditActivities.examine_ledger,
                start_to_close_timeout=timedelta(hours=20),
                heartbeat_timeout=HEARTBEAT_TIMEOUT,
                retry_policy=_FEW_ATTEMPTS,
            )
        except ActivityError:
            return None

    async def _publish(self, checkpoint: str) -> Publication:
        try:
            return await workflow.execute_activity_method(
                AuditActivities.publish_checkpoint,
                checkpoint,
                start_to_close_timeout=timedelta(minutes=1),
                retry_policy=_FEW_ATTEMPTS,
            )
        except ActivityError:
            return Publication.FAILED
