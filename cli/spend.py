"""`placet spend`."""

import csv
import sys

import click

from ..client import Client
from ..domain.operations.approval_views import SpendFilter, SpendReport
from .options import validate_options
from .output import json_option, print_json, print_rows


@click.command()
@click.option("--month", help="A month, e.g. 2027-01. Default: this month, in UTC.")
@click.option("--csv", "as_csv", is_flag=True, help="Print the rows as CSV.")
@json_option
def spend(month: str | None, as_csv: bool, as_json: bool) -> None:
    """Show spending by day, key and candidate, and each budget's balance."""
    if as_csv and as_json:
        raise click.UsageError("Give --csv or --json, not both.")
    spend_filter = validate_options(SpendFilter, month=month)
    with Client() as client:
        report = client.service.spend(spend_filter.month)
    if as_json:
        print_json(report)
    elif as_csv:
        # Ids start with a letter or a digit, so no cell can be read as a formula.
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(("day", "key", "candidate", "currency", "cost", "exact"))
        for row in report.rows:
            cost = row.cost
            writer.writerow(
                (row.day, row.key, row.candidate, cost.currency, cost.display, cost.exact)
            )
    else:
        _print_report(report)


def _print_report(report: SpendReport) -> None:
    if report.rows:
        rows = [(row.day, row.key, row.candidate, str(row.cost)) for row in report.rows]
        print_rows(("Day (UTC)", "Key", "Candidate", "Cost"), rows)
        click.echo()
    click.echo(f"Spent in {report.month}: {report.total}")
    if report.budgets:
        rows = [
            (
                budget.name,
                budget.period,
                budget.key or "all",
                *map(str, (budget.limit, budget.used, budget.remaining)),
            )
            for budget in report.budgets
        ]
        columns = ("Budget", "Period", "Key", "Limit", "Spent or reserved", "Left")
        click.echo()
        print_rows(columns, rows)
