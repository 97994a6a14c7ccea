"""The activities of `BatchWorkflow`."""

from temporalio import activity

from ..domain.batches.state import BatchWorkflowState
from ..services.batches.control import BatchControl
from ..services.batches.host import BatchHost
from .error_policy import translate_step_errors
from .heartbeat import send_heartbeats


class BatchControlActivities:
    def __init__(self, batches: BatchControl) -> None:
        self._batches = batches

    @activity.defn(name="review_batch")
    async def review_batch(self, batch_id: str) -> BatchWorkflowState:
        with translate_step_errors(batch_id):
            return await self._batches.review_batch(batch_id)

    @activity.defn(name="fail_batch")
    async def fail_batch(self, batch_id: str, reason: str) -> BatchWorkflowState:
        return await self._batches.fail_batch(batch_id, reason)


class BatchHostActivities:
    def __init__(self, batches: BatchHost) -> None:
        self._batches = batches

    @activity.defn(name="run_rows")
    async def run_rows(self, batch_id: str) -> None:
        with send_heartbeats(), translate_step_errors(batch_id):
            await self._batches.run_rows(batch_id)

    @activity.defn(name="close_batch")
    async def close_batch(self, batch_id: str) -> None:
        with send_heartbeats(), translate_step_errors(batch_id):
            await self._batches.close_batch(batch_id)
