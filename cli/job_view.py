"""Polls and prints jobs, and maps their status to an exit status."""

import sys
from functools import partial
from typing import NoReturn

import click

from ..client import Client, JobView, Status
from ..domain.core.inference import FinishReason
from .output import (
    EXIT_AWAITING_APPROVAL,
    EXIT_NEGATIVE,
    escape_control_chars,
    print_json,
    print_rows,
)
from .retry import LONG_POLL_TIMEOUT_S, retry_while_unavailable


def wait_for_job(client: Client, job: JobView, *, wait_for_approval: bool) -> JobView:
    """Poll `job` until it stops running, across server restarts, and print what it waits for."""
    last_reported: JobView | None = None
    advice = f"The job is recorded. Run `placet jobs wait {job.id}` to resume waiting."
    while job.status is Status.RUNNING or (
        wait_for_approval and job.status is Status.AWAITING_APPROVAL
    ):
        is_awaiting_approval = job.status is Status.AWAITING_APPROVAL
        if (is_awaiting_approval or job.detail) and job != last_reported:
            click.echo(
                f"{format_job_summary(job)}\nWaiting. The job keeps running after Ctrl-C.",
                err=True,
            )
            last_reported = job
        until = "ended" if is_awaiting_approval else "idle"
        job = retry_while_unavailable(
            partial(client.jobs.show, job.id, wait_s=LONG_POLL_TIMEOUT_S, until=until), advice
        )
    return job


def format_outcome_lines(job: JobView) -> list[str]:
    if job.status is Status.COMPLETED:
        location = "off the device" if job.left_device else "on this device"
        lines = [f"{job.id} completed {location}, on {job.candidate}, for {job.cost}."]
        if job.finish_reason is FinishReason.LENGTH:
            lines.append("The output was truncated at its token limit.")
    else:
        lines = [f"{job.id} is {job.status}{f' ({job.reason})' if job.reason else ''}."]
    if job.detail:
        lines.append(job.detail)
    if job.provider_error:
        lines.append(f"The provider's error: {escape_control_chars(job.provider_error.message)}")
    return lines


def format_job_summary(job: JobView) -> str:
    """Return the job's outcome, and the commands to run next."""
    lines = format_outcome_lines(job)
    for challenge in job.challenges:
        lines.append(f"  placet approvals show {challenge.id}")
        lines.append(f"  placet approvals approve {challenge.id}")
    if job.status in (Status.BLOCKED, Status.FAILED):
        lines.append(f"  placet explain {job.id}")
    return "\n".join(lines)


def format_job_output(job: JobView) -> str:
    calls = (f"{call.name}({call.arguments})" for call in job.tool_calls)
    return "\n".join(filter(None, [job.output, *calls]))


def report_job_and_exit(job: JobView, as_json: bool) -> NoReturn:
    """Print the job and exit. Only its output goes to standard output, so that it can be piped."""
    if as_json:
        print_json(job)
    else:
        if job.output is not None:
            output = format_job_output(job)
            click.echo(escape_control_chars(output) if sys.stdout.isatty() else output, color=True)
        click.echo(format_job_summary(job), err=True)
    is_output_lost = job.output_omission and job.output_omission.is_permanent
    sys.exit(EXIT_NEGATIVE if is_output_lost else get_exit_status(job.status))


def get_exit_status(status: Status) -> int:
    if status is Status.AWAITING_APPROVAL:
        return EXIT_AWAITING_APPROVAL
    return 0 if status in (Status.COMPLETED, Status.RUNNING) else EXIT_NEGATIVE


def print_job(job: JobView) -> None:
    content = job.content or ""
    if job.content_kept_until:
        content += f" until {job.content_kept_until:%Y-%m-%d %H:%M} UTC"
    lines = [
        format_job_summary(job),
        f"  submitted  {job.submitted_at:%Y-%m-%d %H:%M:%S} UTC by {job.submitter} on {job.host}",
        f"  job        {job.category}, {job.sensitivity}",
        f"  cost       {job.cost}",
        f"  content    {content}",
    ]
    click.echo("\n".join(lines))
    if job.attempts:
        rows = [
            (
                attempt.node,
                attempt.candidate,
                attempt.destination or "this device",
                " ".join(filter(None, [attempt.outcome or "unknown", attempt.code])),
                f"{attempt.duration_ms:,} ms",
                f"{attempt.cost} ({attempt.basis})",
            )
            for attempt in job.attempts
        ]
        click.echo()
        print_rows(("Node", "Candidate", "Destination", "Outcome", "Duration", "Cost"), rows)
    if job.output is not None:
        click.echo(f"\n{escape_control_chars(format_job_output(job))}")
