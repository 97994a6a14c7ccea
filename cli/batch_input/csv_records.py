"""Splits the lines of a CSV file into records, and detects quotes that would merge rows."""

import csv
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...domain.errors import BadInput

DELIMITERS = ",;\t|"
# For a file with one column. The `csv` module needs a delimiter, and decoded UTF-8 has no
# surrogate.
NO_DELIMITER = "\ud800"

# An unclosed quote makes the reader scan ahead and restart, which is quadratic without a bound.
_MAX_RESCANS_PER_LINE = 50
_ESCAPED_QUOTE = re.compile(r'""\w|\w""')  # shows that a CSV writer quoted the value


class Dialect(NamedTuple):
    delimiter: str
    literal_quotes: bool = False


class CsvRecord(NamedTuple):
    line: int
    last_line: int
    cells: list[str] | None  # None if its quotes are broken

    @property
    def is_empty(self) -> bool:
        return self.cells is not None and not "".join(self.cells).strip()


def read_records(
    lines: Sequence[str], dialect: Dialect, source: str, first_line: int = 1
) -> Iterator[CsvRecord]:
    """Yield records that cover each line from `first_line` once.

    A record with broken quotes covers only its first line, and reading resumes on the next.
    """
    csv.field_size_limit(2**31 - 1)
    line, rescan_budget = first_line, _MAX_RESCANS_PER_LINE * (len(lines) + 1000)
    while line <= len(lines):
        offset = line - 1
        reader = csv.reader(
            (f"{lines[index]}\n" for index in range(offset, len(lines))),
            delimiter=dialect.delimiter,
            quoting=csv.QUOTE_NONE if dialect.literal_quotes else csv.QUOTE_MINIMAL,
            skipinitialspace=True,
            strict=True,
        )
        try:
            for cells in reader:
                last_line = offset + reader.line_num
                yield CsvRecord(line, last_line, cells)
                line = last_line + 1
        except csv.Error:
            rescan_budget -= offset + reader.line_num - line
            if rescan_budget < 0:
                raise BadInput(
                    "file-invalid",
                    f"{source}: line {line}: has a quote that is never closed, as do many other "
                    "lines; if quotes are plain text in this file, pass --literal-quotes",
                ) from None
            yield CsvRecord(line, line, None)
            line += 1


def may_merge_rows(
    record_lines: Sequence[str], header_line: str, delimiter: str, column_count: int
) -> bool:
    """Return whether the lines of a multi-line record look like separate rows.

    Two stray quotes, such as one that starts a value and an inch mark, are valid CSV. The only
    evidence against them is that the lines between them have the delimiters of a row.
    """
    if delimiter == NO_DELIMITER or any(map(_ESCAPED_QUOTE.search, record_lines)):
        return False
    # In prose a space follows punctuation, so that is no delimiter unless the header has it too.
    ignores_prose = delimiter != "\t" and f"{delimiter} " not in header_line
    first_count, *later_counts = (
        line.count(delimiter) - (line.count(f"{delimiter} ") if ignores_prose else 0)
        for line in record_lines
        if line.strip()
    )
    expected_count = column_count - 1
    row_count = later_counts.count(expected_count)
    return first_count >= expected_count and 2 * row_count >= len(later_counts)
