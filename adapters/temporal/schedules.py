"""Reconciles a Temporal schedule with its definition. Any enrolled host can alter a schedule."""

import dataclasses
import logging
from datetime import timedelta

from temporalio.client import (
    Client,
    Schedule,
    ScheduleActionStartWorkflow,
    SchedulePolicy,
    ScheduleSpec,
    ScheduleState,
)
from temporalio.service import RPCError, RPCStatusCode

from .client import RPC_TIMEOUT, translate_temporal_errors

log = logging.getLogger(__name__)

# A run that was missed while the machine slept starts when it wakes, and runs never overlap.
_SCHEDULE_POLICY = SchedulePolicy(catchup_window=timedelta(days=365))

_ACTION_OPTIONS = (
    "args",
    "execution_timeout",
    "run_timeout",
    "task_timeout",
    "retry_policy",
    "memo",
    "headers",
)


def build_schedule(
    workflow: str, workflow_id: str, task_queue: str, spec: ScheduleSpec, *, paused: bool = False
) -> Schedule:
    action = ScheduleActionStartWorkflow(workflow, id=workflow_id, task_queue=task_queue)
    return Schedule(action, spec, policy=_SCHEDULE_POLICY, state=ScheduleState(paused=paused))


async def reconcile_schedule(client: Client, schedule_id: str, expected: Schedule) -> None:
    """Create the schedule if it is missing, and replace it if it differs from `expected`.

    An update would keep a run that the altered schedule started, which blocks all later runs.
    """
    handle = client.get_schedule_handle(schedule_id)
    with translate_temporal_errors():
        try:
            actual = (await handle.describe(rpc_timeout=RPC_TIMEOUT)).schedule
            if _is_equivalent(actual, expected):
                return
            log.warning("the schedule %s differs from its definition; replacing it", schedule_id)
            await handle.delete(rpc_timeout=RPC_TIMEOUT)
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:
                raise
        await client.create_schedule(schedule_id, expected, rpc_timeout=RPC_TIMEOUT)


def _is_equivalent(actual: Schedule, expected: Schedule) -> bool:
    return (
        _get_action_fields(actual) == _get_action_fields(expected)
        and _is_equivalent_spec(actual.spec, expected.spec)
        and actual.policy == expected.policy
        and actual.state == expected.state
    )


def _get_action_fields(schedule: Schedule) -> list[object]:
    action = schedule.action
    if not isinstance(action, ScheduleActionStartWorkflow):
        return []
    # Temporal returns an unset option as None or as an empty collection.
    options = (getattr(action, name) or None for name in _ACTION_OPTIONS)
    return [action.workflow, action.id, action.task_queue, *options]


def _is_equivalent_spec(actual: ScheduleSpec, expected: ScheduleSpec) -> bool:
    """`start_at` is relative to the schedule's creation, so an earlier one is equivalent."""
    if actual.start_at and expected.start_at and actual.start_at <= expected.start_at:
        actual = dataclasses.replace(actual, start_at=expected.start_at)
    return actual == expected
