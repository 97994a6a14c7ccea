"""Reads a batch's input file, and reports how each of its lines was classified."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from ...adapters.config.documents import read_text
from ...domain.errors import BadInput
from ..options import split_option_values
from ..output import escape_control_chars
from .input_records import InputOptions, LineSet, SkipReason
from .tables import InputTable, read_table
from .template import Template

MAX_FILE_BYTES = 256 * 2**20
MAX_BAD_ROWS_SHOWN = 20
MAX_RANGES_SHOWN = 10

_SKIP_DESCRIPTIONS = {
    SkipReason.HEADER: "as the header",
    SkipReason.BEFORE_HEADER: "before the header",
    SkipReason.REPEATED_HEADER: "as a repeated header",
    SkipReason.EMPTY: "as empty",
    SkipReason.CODE_FENCE: "as a Markdown code fence",
    SkipReason.REQUESTED: "by --skip-lines",
}


def parse_input_options(
    *,
    id_column: str | None,
    delimiter: str | None,
    literal_quotes: bool,
    skip_lines: Sequence[str],
    keep_lines: Sequence[str],
) -> InputOptions:
    if delimiter is not None:
        delimiter = "\t" if delimiter.lower() in ("tab", r"\t") else delimiter
        if len(delimiter) != 1 or delimiter in '"\r\n ':
            raise BadInput(
                "option-invalid",
                "--delimiter takes `tab`, or one character other than a quote or a space.",
            )
    return InputOptions(
        id_column=id_column,
        delimiter=delimiter,
        literal_quotes=literal_quotes,
        skip_lines=LineSet(split_option_values(skip_lines), "--skip-lines"),
        keep_lines=LineSet(split_option_values(keep_lines), "--keep-lines"),
    )


def read_input(source: Path, template: str, options: InputOptions) -> InputTable:
    """Read `source`, and print its bad rows and its line counts on standard error."""
    parsed_template = Template(template)
    table = read_table(read_text(source, MAX_FILE_BYTES), str(source), parsed_template, options)
    for message in _describe_input(table):
        click.echo(escape_control_chars(f"{source}: {message}"), err=True)
    if all(row.error for row in table.rows):
        raise BadInput("batch-empty", f"{source}: has no row that can be run")
    return table


def build_input_report(table: InputTable) -> dict[str, object]:
    """Return the fields of `--json` that account for the lines of the input."""
    return {
        "lines": _count_lines(table),
        "bad_rows": [
            {"line": row.line, "last_line": row.last_line, "problem": row.error}
            for row in table.rows
            if row.error
        ],
        "skipped": [lines._asdict() for lines in table.skipped],
    }


def _count_lines(table: InputTable) -> dict[str, int]:
    return {
        "total": table.line_count,
        "in_rows": sum(row.last_line - row.line + 1 for row in table.rows if not row.error),
        "in_bad_rows": sum(row.last_line - row.line + 1 for row in table.rows if row.error),
        "skipped": table.count_skipped_lines().total(),
    }


def _describe_input(table: InputTable) -> Iterator[str]:
    bad_rows = [row for row in table.rows if row.error]
    for row in bad_rows[:MAX_BAD_ROWS_SHOWN]:
        yield f"line {row.line}: {row.error}"
    if len(bad_rows) > MAX_BAD_ROWS_SHOWN:
        yield f"{len(bad_rows) - MAX_BAD_ROWS_SHOWN:,} more rows are bad."
    yield (
        "{total:,} lines: {in_rows:,} in rows, {in_bad_rows:,} in bad rows, {skipped:,} skipped."
    ).format_map(_count_lines(table))
    for reason, count in table.count_skipped_lines().items():
        ranges = [lines[:2] for lines in table.skipped if lines.reason is reason]
        yield f"  {count:,} skipped {_SKIP_DESCRIPTIONS[reason]}: {_format_ranges(ranges)}"
    if ranges := [row[:2] for row in table.rows if row.last_line > row.line and not row.error]:
        yield f"  rows with a line break inside quotes: {_format_ranges(ranges)}"


def _format_ranges(ranges: Sequence[tuple[int, int]]) -> str:
    labels = [
        str(first) if first == last else f"{first}-{last}"
        for first, last in ranges[:MAX_RANGES_SHOWN]
    ]
    if len(ranges) > MAX_RANGES_SHOWN:
        labels.append("...")
    is_one_line = len(ranges) == 1 and ranges[0][0] == ranges[0][1]
    return f"{'line' if is_one_line else 'lines'} {', '.join(labels)}"
