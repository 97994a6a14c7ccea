"""Fails a job on control, when its host cannot."""

from ...domain.jobs.commands import Fail, Finish, Settle
from ...domain.jobs.events import Delivery
from ..control.job_session import JobSession
from .job_context import build_interrupted_result


async def fail_job_without_host(session: JobSession, reason: str) -> None:
    """Fail the job with `reason`. A paid call that was in flight is left `outcome-unknown`."""
    if claim := session.job.claim:
        await session.apply(
            Settle(token=claim.token, report=build_interrupted_result(Delivery.CUT).report)
        )
    await session.apply(Finish())
    await session.apply(Fail(reason=reason))
    await session.commit()
