"""`placet ledger`."""

from collections.abc import Iterable

import click

from ..client import Client
from ..domain.operations.event_summary import format_event_summary
from ..domain.operations.server_status import EventFilter, EventView
from .options import validate_options
from .output import json_option, print_json, print_rows


@click.group()
def ledger() -> None:
    """Read events, and rebuild projections."""


@ledger.command()
@click.option("--job", help="Only this job's events.")
@click.option("--stream", help="Only this stream's events, e.g. registry/main.")
@click.option("--start", type=int, help="From this index. Default: the latest.")
@click.option("--limit", type=int, default=50, show_default=True)
@json_option
def events(
    job: str | None, stream: str | None, start: int | None, limit: int, as_json: bool
) -> None:
    """List events in order. --json includes their full data."""
    if job is not None and stream is not None:
        raise click.UsageError("Give --job or --stream, not both.")
    event_filter = validate_options(
        EventFilter, stream=f"job/{job}" if job else stream, start=start, limit=limit
    )
    with Client() as client:
        event_views = client.service.events(stream=event_filter.stream, start=start, limit=limit)
    print_json(event_views) if as_json else print_events(event_views)


@ledger.command()
@json_option
def rebuild(as_json: bool) -> None:
    """Rebuild the listings and balances from the events."""
    with Client() as client:
        rebuilt = client.service.rebuild_projections()
    print_json(rebuilt) if as_json else click.echo(f"Rebuilt from {rebuilt.streams:,} streams.")


def print_events(event_views: Iterable[EventView]) -> None:
    rows = [
        (
            str(event.index),
            event.stream[:32],
            event.type,
            format_event_summary(event.type, event.data),
        )
        for event in event_views
    ]
    print_rows(("#", "Stream", "Event", ""), rows, empty="There are no events.")
