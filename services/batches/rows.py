"""Lists a batch's rows on its host, and prepares their jobs."""

from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

from ...domain.authority.api_keys import KeyTerms
from ...domain.batches import requests as r
from ...domain.batches.rows import RowList, RowState
from ...domain.batches.state import Batch
from ...domain.jobs.commands import Authorize, Resume
from ...domain.jobs.content import JobOptions
from ...domain.jobs.state import Step, get_next_step
from ..host import ControlLink, HostAgent
from ..jobs.job_context import REQUEST_BLOB_NAME, ContentErasedError, JobContext
from ..jobs.runner import JobRunner


class ListedRow(NamedTuple):
    row_index: int
    job: str
    digest: str | None
    state: RowState | None  # None until it is submitted

    @property
    def is_terminal(self) -> bool:
        return self.state is not None and self.state.is_terminal


async def fetch_row_states(link: ControlLink, jobs: Sequence[str]) -> dict[str, RowState]:
    return (await link.call(r.ReadRowStates(jobs=tuple(jobs)))).states if jobs else {}


async def iter_row_pages(
    link: ControlLink, rows: RowList, start: int = 0
) -> AsyncIterator[list[ListedRow]]:
    """Yield the rows from index `start`, with their states at the time that each page is read."""
    for first, name in rows.list_pages_from(start):
        page, skip = await link.call(r.ReadRowPage(page=name)), max(start - first, 0)
        jobs, digests = page.jobs[skip:], page.digests[skip:]
        states = await fetch_row_states(link, jobs)
        yield [
            ListedRow(index, job, digest, states.get(job))
            for index, (job, digest) in enumerate(zip(jobs, digests, strict=True), first + skip)
        ]


async def prepare_row_job(
    host: HostAgent, runner: JobRunner, batch: Batch, row: ListedRow, options: JobOptions
) -> JobContext:
    """Return the row's job, decided up to its next dispatch, wait or end, and not committed.

    Raise `ContentErasedError` if a new row's stored content does not match its listed digest.
    """
    if row.state:
        context = await runner.open_context(row.job)
        if get_next_step(context.job) is Step.WAIT:
            await context.handle.apply(Authorize())
        elif get_next_step(context.job) is Step.BACKOFF:
            await context.handle.apply(Resume())
    else:
        context = JobContext(
            host.link.create_job_handle(row.job),
            await host.content.open(row.job, REQUEST_BLOB_NAME),
        )
        key = KeyTerms(name=batch.rows.submitter, person=batch.person)
        await runner.stage_submission(context, row.job, key, options, (batch.id, row.row_index))
        if context.job.submission.content.digest != row.digest:
            raise ContentErasedError
    await runner.advance_to_dispatch(context)
    return context
