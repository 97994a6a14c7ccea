"""The activities of `FleetQualificationWorkflow` and `RequalificationWorkflow`."""

from temporalio import activity

from ..domain.qualification.run import RunRequest
from ..services.qualification.campaigns import CampaignControl


class CampaignActivities:
    def __init__(self, campaigns: CampaignControl) -> None:
        self._campaigns = campaigns

    @activity.defn(name="list-campaign-hosts")
    async def list_pending_hosts(self, campaign: str) -> list[str]:
        return await self._campaigns.list_pending_hosts(campaign)

    @activity.defn(name="pick-next-run")
    async def find_next_run(self, campaign: str, host: str, after_model: str) -> RunRequest | None:
        return await self._campaigns.find_next_run(campaign, host, after_model)

    @activity.defn(name="open-due-runs")
    async def open_due_runs(self) -> str | None:
        return await self._campaigns.open_due_runs()
