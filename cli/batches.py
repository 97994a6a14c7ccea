"""`placet batches`."""

import sys

import click

from ..client import Client, Status
from .batch_view import format_batch_summary, format_status_counts
from .output import EXIT_NEGATIVE, json_option, print_json, print_rows
from .paging import fetch_newest_items


@click.group()
def batches() -> None:
    """List, show and cancel batches. `placet run --batch` starts or resumes one."""


@batches.command("list")
@json_option
def list_batches(as_json: bool) -> None:
    """List batches, newest first."""
    with Client() as client:
        batch_views, _ = fetch_newest_items(client.batches.list)
    if as_json:
        print_json(batch_views)
        return
    rows = [
        (
            batch.id,
            f"{batch.started_at:%Y-%m-%d %H:%M}",
            " ".join(filter(None, [batch.status, batch.reason])),
            f"{batch.rows:,}",
            batch.category,
            batch.submitter,
        )
        for batch in batch_views
    ]
    columns = ("Batch", "Started (UTC)", "Status", "Rows", "Category", "From")
    print_rows(columns, rows, empty="There are no batches.")


@batches.command()
@click.argument("batch_id", metavar="ID")
@json_option
def show(batch_id: str, as_json: bool) -> None:
    """Show a batch, its row counts by status, and its cost."""
    with Client() as client:
        batch = client.batches.show(batch_id)
    if as_json:
        print_json(batch)
        return
    lines = [
        format_batch_summary(batch),
        f"  started  {batch.started_at:%Y-%m-%d %H:%M:%S} UTC by {batch.submitter} on {batch.host}",
        f"  jobs     {batch.category}, {batch.sensitivity}",
        f"           placet jobs list --batch {batch.id}",
        f"  rows     {format_status_counts(batch.counts or {})}",
        f"  cost     {batch.cost}",
    ]
    click.echo("\n".join(lines))


@batches.command()
@click.argument("batch_id", metavar="ID")
@json_option
def cancel(batch_id: str, as_json: bool) -> None:
    """Stop starting rows. Exits 1 if the batch had already ended with another status."""
    with Client() as client:
        batch = client.batches.cancel(batch_id)
    pending_message = f"{batch.id} will end when its in-flight calls finish."
    summary = format_batch_summary(batch) if batch.has_ended else pending_message
    print_json(batch) if as_json else click.echo(summary)
    sys.exit(EXIT_NEGATIVE if batch.has_ended and batch.status is not Status.CANCELLED else 0)
