"""The ids of qualification workflows, which both parent workflows and services start."""


def get_run_workflow_id(run: str) -> str:
    return f"qualification/{run}"


def get_campaign_workflow_id(campaign: str) -> str:
    return f"fleet-qualification/{campaign}"
