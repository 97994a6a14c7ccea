"""Turns a batch's input file into prompts. Each line belongs to one row, or is skipped."""

from collections import Counter
from typing import NamedTuple

from ...domain.batches.rows import MAX_PROMPT_BYTES, MAX_ROWS
from ...domain.errors import BadInput
from .csv_rows import read_csv
from .input_records import InputOptions, RowValues, SkippedLines, SkipReason
from .json_lines import read_json_lines
from .template import Template


class InputRow(NamedTuple):
    """A row that spans `line` to `last_line`. It has either a `prompt` or an `error`."""

    line: int
    last_line: int
    id: str
    prompt: str | None = None
    error: str | None = None


class InputTable(NamedTuple):
    """`rows` and `skipped` together cover each of the file's `line_count` lines once."""

    rows: list[InputRow]
    skipped: list[SkippedLines]
    line_count: int

    def count_skipped_lines(self) -> Counter[SkipReason]:
        counts = Counter[SkipReason]()
        for line, last_line, reason in self.skipped:
            counts[reason] += last_line - line + 1
        return counts


def read_table(text: str, source: str, template: Template, options: InputOptions) -> InputTable:
    """Read CSV or JSON Lines. Without `options.id_column`, row ids count from 1."""
    columns = [*template.columns, options.id_column] if options.id_column else template.columns
    read_entries = read_json_lines if _is_json(text, source, options) else read_csv
    lines = _split_lines(text)
    rows: list[InputRow] = []
    skipped: list[SkippedLines] = []
    for entry in read_entries(lines, columns, source, options):
        if isinstance(entry, RowValues):
            if len(rows) == MAX_ROWS:
                raise BadInput("batch-too-large", f"{source}: has over {MAX_ROWS:,} rows; split it")
            row_id = "".join(entry.values[-1:]) if options.id_column else str(len(rows) + 1)
            rows.append(_build_row(entry, row_id, template))
        elif skipped and skipped[-1][1:] == (entry.line - 1, entry.reason):
            skipped[-1] = skipped[-1]._replace(last_line=entry.last_line)
        else:
            skipped.append(entry)
    if not rows:
        raise BadInput("batch-empty", f"{source}: has no rows")
    return InputTable(rows, skipped, len(lines))


def _is_json(text: str, source: str, options: InputOptions) -> bool:
    has_csv_options = options.delimiter or options.literal_quotes
    if not source.lower().endswith((".jsonl", ".ndjson", ".json")):
        return not has_csv_options and text.lstrip()[:1] == "{"
    if has_csv_options:
        raise BadInput(
            "option-invalid", f"{source}: --delimiter and --literal-quotes are only for CSV."
        )
    return True


def _split_lines(text: str) -> list[str]:
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    # `cat` leaves the byte order mark of each later file, and `copy` appends a Ctrl-Z.
    lines = text.replace("\n\ufeff", "\n").removesuffix("\x1a").split("\n")
    if not lines[-1]:
        lines.pop()
    return lines


def _build_row(entry: RowValues, row_id: str, template: Template) -> InputRow:
    line, last_line, values, error = entry
    if error is None and not "".join(values[: len(template.columns)]).strip():
        error = f"has no value for {', '.join(template.columns)}"
    prompt = None if error else template.render(values)
    if prompt and len(prompt.encode()) > MAX_PROMPT_BYTES:
        prompt, error = None, f"makes a prompt of over {MAX_PROMPT_BYTES:,} bytes"
    return InputRow(line, last_line, row_id, prompt, error)
