"""Workflow code runs in Temporal's sandbox."""

import importlib
import sys
from importlib.util import spec_from_file_location
from types import SimpleNamespace

import pytest
from temporalio.client import WorkflowFailureError
from temporalio.worker import Worker

from placet.adapters.temporal.client import build_workflow_runner, connect

MODULE_NAME = "placet.workflows.nondeterministic"
NONDETERMINISTIC_WORKFLOW = """
import random

from temporalio import workflow


@workflow.defn(failure_exception_types=[Exception])
class RandomWorkflow:
    @workflow.run
    async def run(self) -> float:
        return random.random()
"""


async def test_a_nondeterministic_call_in_a_workflow_raises(stack, tmp_path, monkeypatch):
    path = tmp_path / "nondeterministic.py"
    path.write_text(NONDETERMINISTIC_WORKFLOW)

    def find_spec(name, *_):
        return spec_from_file_location(name, path) if name == MODULE_NAME else None

    monkeypatch.setattr(sys, "meta_path", [SimpleNamespace(find_spec=find_spec), *sys.meta_path])
    workflow_type = importlib.import_module(MODULE_NAME).RandomWorkflow
    client = await connect(stack.temporal_address, "default", bytes(32), "test")
    async with Worker(
        client,
        task_queue="sandbox",
        workflows=[workflow_type],
        workflow_runner=build_workflow_runner(),
    ):
        with pytest.raises(WorkflowFailureError) as raised:
            await client.execute_workflow(workflow_type.run, id="sandbox", task_queue="sandbox")
    assert "Cannot access random.random" in str(raised.value.cause)
