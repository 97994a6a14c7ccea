"""One turn of the schedule: what is about to expire, or has gone stale, becomes a campaign."""

from contextlib import suppress

from temporalio import workflow
from temporalio.exceptions import WorkflowAlreadyStartedError

with workflow.unsafe.imports_passed_through():
    from ..activities.fleet_qualification import CampaignActivities
    from .fleet_qualification import FleetQualificationWorkflow, get_campaign_workflow_id
    from .policies import LEDGER_STEP_OPTIONS


@workflow.defn(name="requalification")
class RequalificationWorkflow:
    """It does not wait for the campaign, or one slow host would hold up every later turn."""

    @workflow.run
    async def run(self) -> str | None:
        campaign = await workflow.execute_local_activity_method(
            CampaignActivities.open_due_runs, **LEDGER_STEP_OPTIONS
        )
        if campaign:
            with suppress(WorkflowAlreadyStartedError):
                await workflow.start_child_workflow(
                    FleetQualificationWorkflow.run,
                    campaign,
                    id=get_campaign_workflow_id(campaign),
                    parent_close_policy=workflow.ParentClosePolicy.ABANDON,
                )
        return campaign
