"""`placet jobs`."""

import sys
from functools import partial

import click

from ..client import Client, JobView, Status
from ..domain.core.durations import format_duration
from ..domain.jobs.retention import (
    RetentionQuery,
    RetentionReport,
    describe_pending_reduction,
    format_job_count,
)
from ..domain.jobs.views import BulkResolution, JobFilter, ResolutionReport
from .job_view import format_job_summary, print_job, report_job_and_exit, wait_for_job
from .options import build_enum_choice, validate_options
from .output import EXIT_NEGATIVE, json_option, print_json, print_rows
from .paging import fetch_newest_items


@click.group()
def jobs() -> None:
    """List, show, wait for and cancel jobs."""


@jobs.command("list")
@click.option("--status", type=build_enum_choice(Status))
@click.option("--batch", help="Only the rows of this batch.")
@click.option("--limit", type=click.IntRange(min=1), default=1000, show_default=True)
@json_option
def list_jobs(status: str | None, batch: str | None, limit: int, as_json: bool) -> None:
    """List jobs, newest first."""
    job_filter = validate_options(JobFilter, status=status, batch=batch)
    with Client() as client:
        read_page = partial(client.jobs.list, status=job_filter.status, batch=batch)
        job_views, has_more = fetch_newest_items(read_page, limit)
    if as_json:
        print_json(job_views)
    else:
        rows = [
            (
                job.id,
                f"{job.submitted_at:%Y-%m-%d %H:%M}",
                job.status,
                job.category,
                job.sensitivity,
                job.candidate or job.reason or "",
                str(job.cost),
            )
            for job in job_views
        ]
        columns = ("Job", "Submitted (UTC)", "Status", "Category", "Sensitivity", "On", "Cost")
        print_rows(columns, rows, empty="There are no such jobs.")
    if has_more:
        click.echo(f"These are the newest {limit:,}. Raise --limit to see more.", err=True)


@jobs.command()
@click.argument("job_id", metavar="ID")
@json_option
def show(job_id: str, as_json: bool) -> None:
    """Show a job, its attempts and its output."""
    with Client() as client:
        job = client.jobs.show(job_id)
    print_json(job) if as_json else print_job(job)


@jobs.command()
@click.argument("job_id", metavar="ID")
@json_option
def wait(job_id: str, as_json: bool) -> None:
    """Wait until a job ends, and print its output."""
    with Client() as client:
        report_job_and_exit(
            wait_for_job(client, client.jobs.show(job_id), wait_for_approval=True), as_json
        )


@jobs.command()
@click.argument("job_id", metavar="ID")
@json_option
def cancel(job_id: str, as_json: bool) -> None:
    """Cancel a job. Exits 1 if it had already ended with another status."""
    with Client() as client:
        job = client.jobs.cancel(job_id)
    print_job_summary(job, as_json)
    sys.exit(EXIT_NEGATIVE if job.has_ended and job.status is not Status.CANCELLED else 0)


@jobs.command()
@click.argument("job_id", metavar="[ID]", required=False)
@click.option("--all", "all_jobs", is_flag=True, help="Resolve every job of unknown outcome.")
@click.option("--batch", metavar="ID", help="With --all: only the rows of this batch.")
@click.option(
    "--cost", help="What the provider billed, per job. Default: the reservation stays charged."
)
@click.option("--retry", is_flag=True, help="Replan and reauthorize it. Default: fail it.")
@click.option(
    "--attempt",
    type=click.IntRange(min=1, max=10_000),
    help="Which call of an ended job --cost corrects, if several costs are estimates.",
)
@json_option
def resolve(
    job_id: str | None,
    all_jobs: bool,
    batch: str | None,
    cost: str | None,
    retry: bool,
    attempt: int | None,
    as_json: bool,
) -> None:
    """Settle jobs whose outcome is unknown, once you have checked with the provider.

    For a job that has ended, --cost corrects a charge that was only an estimate.
    """
    if all_jobs == (job_id is not None):
        raise click.UsageError("Give either a job's ID or --all.")
    if batch is not None and not all_jobs:
        raise click.UsageError("--batch requires --all.")
    if attempt is not None and all_jobs:
        raise click.UsageError("--attempt requires a job's ID.")
    request = validate_options(BulkResolution, batch=batch, cost=cost, retry=retry)
    with Client() as client:
        if job_id is not None:
            job = client.jobs.resolve(job_id, cost=request.cost, retry=retry, attempt=attempt)
            print_job_summary(job, as_json)
            return
        result = client.jobs.resolve_all(batch=batch, cost=request.cost, retry=retry)
    print_json(result) if as_json else click.echo(format_resolution(result))
    sys.exit(EXIT_NEGATIVE if result.erased_count else 0)


@jobs.command()
@click.argument("job_id", metavar="[ID]", required=False)
@click.option(
    "--expired",
    is_flag=True,
    help="Erase all content on this host that is past jobs.retention, with no grace period.",
)
@click.option("--dry-run", is_flag=True, help="With --expired: count the jobs, and erase nothing.")
@json_option
def erase(job_id: str | None, expired: bool, dry_run: bool, as_json: bool) -> None:
    """Erase the prompt and output of an ended or outcome-unknown job. The ledger is unchanged."""
    if expired == (job_id is not None):
        raise click.UsageError("Give either a job's ID or --expired.")
    if dry_run and not expired:
        raise click.UsageError("--dry-run requires --expired.")
    with Client() as client:
        if job_id is not None:
            result = client.jobs.erase(job_id)
            text = f"The content of {result.id} is erased."
        elif dry_run:
            result = client.jobs.show_retention()
            text = format_retention(result)
        else:
            result = client.jobs.erase_expired()
            text = (
                f"Erased the content of {format_job_count(result.erased_count)} on {result.host}."
            )
    print_json(result) if as_json else click.echo(text)


@jobs.command("retention")
@click.argument("retention", metavar="[DURATION]", required=False)
@json_option
def show_retention(retention: str | None, as_json: bool) -> None:
    """Show what jobs.retention is about to erase on this host, or what DURATION would."""
    query = validate_options(RetentionQuery, retention=retention)
    with Client() as client:
        result = client.jobs.show_retention(query.retention)
    print_json(result) if as_json else click.echo(format_retention(result))


def print_job_summary(job: JobView, as_json: bool) -> None:
    print_json(job) if as_json else click.echo(format_job_summary(job))


def format_resolution(result: ResolutionReport) -> str:
    totals = " and ".join(map(str, result.totals))
    charged = f", charged {totals} in total" if totals else ""
    lines = [f"Resolved {format_job_count(result.resolved_count)}{charged}."]
    lines += [
        f"{batch_id} is open again. Repeat its `placet run --batch` command to finish it."
        for batch_id in result.restarted_batches
    ]
    if result.erased_count:
        lines.append(
            f"Skipped {format_job_count(result.erased_count)} whose content was erased. "
            "Run the command again without --retry."
        )
    return "\n".join(lines)


def format_retention(result: RetentionReport) -> str:
    text = (
        f"{result.host} stores the content of {format_job_count(result.expired_count)} past a "
        f"retention of {format_duration(result.retention)}."
    )
    return f"{text}\n{describe_pending_reduction(result.pending)}" if result.pending else text
