"""Finds the header of a CSV file, and those of files that were concatenated to it."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from ...domain.errors import BadInput
from .columns import build_mismatch_error, describe_mismatch, find_column_indexes
from .csv_records import DELIMITERS, NO_DELIMITER, CsvRecord, Dialect, read_records
from .input_records import InputOptions
from .template import normalize_column_name

MAX_TITLE_ROWS = 20
_SAMPLE_ROWS = 20


class Header(NamedTuple):
    line: int
    last_line: int
    names: list[str]
    dialect: Dialect

    @property
    def name_count(self) -> int:
        return sum(bool(name.strip()) for name in self.names)


def find_header(
    lines: Sequence[str], columns: Sequence[str], source: str, options: InputOptions
) -> Header:
    """Return the first record that names all `columns`. Raises `BadInput` if that is ambiguous."""
    candidates = sorted(_read_candidates(lines, source, options), key=lambda header: header.line)
    if not candidates:
        raise BadInput("batch-empty", f"{source}: has no rows")

    def count_matches(header: Header) -> int:
        return sum(map(bool, find_column_indexes(header.names, columns)))

    matching = [header for header in candidates if count_matches(header) == len(columns)]
    if not matching:
        closest = max(candidates, key=lambda header: (count_matches(header), header.name_count > 1))
        raise build_mismatch_error(source, closest.names, columns)

    first_matches = [header for header in matching if header.line == matching[0].line]
    header = _choose_delimiter(first_matches, source, options)
    for later in matching:
        if (
            later.line not in options.keep_lines
            and _may_be_title_of(header, later, columns)
            and _has_table_below(later, lines, source)
        ):
            raise BadInput(
                "header-ambiguous",
                f"{source}: line {header.line} and line {later.line} could each be the header. "
                f"If line {header.line} is a title, pass --skip-lines {header.line}; if line "
                f"{later.line} is a row, pass --keep-lines {later.line}.",
            )
    if describe_mismatch(header.names, columns):
        raise build_mismatch_error(source, header.names, columns)
    return header


def sample_rows(header: Header, lines: Sequence[str], source: str) -> list[CsvRecord]:
    """Return the first non-empty records below `header`."""
    records = read_records(lines, header.dialect, source, header.last_line + 1)
    return list(islice((record for record in records if not record.is_empty), _SAMPLE_ROWS))


def _list_dialects(options: InputOptions) -> list[Dialect]:
    return [Dialect(char, options.literal_quotes) for char in options.delimiter or DELIMITERS]


def _read_candidates(lines: Sequence[str], source: str, options: InputOptions) -> Iterator[Header]:
    for dialect in _list_dialects(options):
        records = (
            record
            for record in read_records(lines, dialect, source)
            if not (record.is_empty or record.line in options.skip_lines)
        )
        for line, last_line, cells in islice(records, MAX_TITLE_ROWS + 1):
            if cells:
                yield Header(line, last_line, cells, dialect)


def _choose_delimiter(headers: Sequence[Header], source: str, options: InputOptions) -> Header:
    """Choose among `headers`, which are one line parsed with different delimiters."""
    split_headers = [header for header in headers if len(header.names) > 1]
    if len(split_headers) > 1:
        delimiters = " or ".join(repr(header.dialect.delimiter) for header in split_headers)
        raise BadInput(
            "delimiter-ambiguous",
            f"{source}: line {headers[0].line}: the header's delimiter could be {delimiters}; "
            "pass --delimiter.",
        )
    if split_headers or options.delimiter:
        return (split_headers or headers)[0]
    delimiter = "\t" if source.lower().endswith((".tsv", ".tab")) else NO_DELIMITER
    return headers[0]._replace(dialect=Dialect(delimiter, options.literal_quotes))


def _may_be_title_of(first: Header, later: Header, columns: Sequence[str]) -> bool:
    """Return whether `first` could be a title that happens to name the columns of `later`."""
    if later.line <= first.line or later.name_count == 1:
        return False
    if first.name_count == 1:
        return True
    shared_keys = set(map(normalize_column_name, first.names)) & set(
        map(normalize_column_name, later.names)
    )
    return (
        len(shared_keys - {""}) < 2  # otherwise `later` is a repeated header
        and not any(name.strip()[:1].isdigit() for name in later.names)
        and find_column_indexes(first.names, columns) != find_column_indexes(later.names, columns)
    )


def _has_table_below(header: Header, lines: Sequence[str], source: str) -> bool:
    """Return whether most rows below `header` have several cells."""
    rows = sample_rows(header, lines, source)
    return 2 * sum(len(row.cells or ()) > 1 for row in rows) > len(rows)


class RepeatedHeaderDetector:
    """Recognizes a later header, whatever its delimiter, column order and letter case.

    Such a line has at least two of the current header's names, which are at least half its cells.
    """

    def __init__(self, header: Header, source: str, options: InputOptions) -> None:
        self._source = source
        self._keys = {normalize_column_name(name) for name in header.names} - {""}
        self._dialects = list(dict.fromkeys([header.dialect, *_list_dialects(options)]))
        self._compact_names = set(map(_compact, header.names)) - {""}

    def detect(self, line: int, text: str) -> Header | None:
        # The current delimiter comes first, so another one inside a row's value is never tried.
        for dialect in self._dialects:
            if dialect.delimiter in text:
                # Splitting is much faster than parsing, and excludes nearly every row.
                compact_cells = _compact(text.replace(dialect.delimiter, "\n")).split("\n")
                if len(self._compact_names.intersection(compact_cells)) < 2:
                    return None
                return self._parse_header(line, text, dialect)
        return None

    def _parse_header(self, line: int, text: str, dialect: Dialect) -> Header | None:
        cells = next(read_records([text], dialect, self._source)).cells or []
        keys = [normalize_column_name(cell) for cell in cells if cell.strip()]
        shared_count = len(self._keys.intersection(keys))
        is_header = shared_count >= 2 and 2 * shared_count >= len(keys)
        return Header(line, line, cells, dialect) if is_header else None


def _compact(text: str) -> str:
    """Return `text` in one letter case, without quotes and word separators."""
    return text.casefold().replace(" ", "").replace("_", "").replace("-", "").replace('"', "")
