"""The activities of `AuditWorkflow`."""

from temporalio import activity

from ..domain.transparency.audit_results import AuditResult, Publication, UnrecordedAudit
from ..services.audit.scheduled_audit import ScheduledAudit
from .heartbeat import send_heartbeats


class AuditActivities:
    def __init__(self, audit: ScheduledAudit) -> None:
        self._audit = audit

    @activity.defn(name="examine-ledger")
    async def examine_ledger(self) -> UnrecordedAudit:
        with send_heartbeats():
            return await self._audit.examine_ledger()

    @activity.defn(name="publish-checkpoint")
    async def publish_checkpoint(self, checkpoint: str) -> Publication:
        return await self._audit.publish_checkpoint(checkpoint)

    @activity.defn(name="record-audit")
    async def record_result(self, audit_id: str, result: AuditResult | None) -> AuditResult:
        return await self._audit.record_result(audit_id, result)
