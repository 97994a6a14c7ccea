"""Reads the rows of a CSV file. A record that may or may not be data is a bad row."""

from collections.abc import Generator, Iterator, Sequence

from ...domain.errors import BadInput
from .columns import describe_mismatch, find_column_indexes
from .csv_annotations import is_total_row, is_units_row
from .csv_header import Header, RepeatedHeaderDetector, find_header, sample_rows
from .csv_records import CsvRecord, may_merge_rows, read_records
from .input_records import CODE_FENCE, InputOptions, RowValues, SkippedLines, SkipReason

_BROKEN_QUOTE = (
    'has a broken quote; inside quotes, write " as "", or pass --literal-quotes if quotes are '
    "plain text in this file"
)


def read_csv(
    lines: Sequence[str], columns: Sequence[str], source: str, options: InputOptions
) -> Iterator[RowValues | SkippedLines]:
    """Yield entries that cover each of `lines` once, in order."""
    header = find_header(lines, columns, source, options)
    for number in range(1, header.line):
        reason = SkipReason.BEFORE_HEADER if lines[number - 1].strip() else SkipReason.EMPTY
        yield SkippedLines(number, number, reason)
    yield SkippedLines(header.line, header.last_line, SkipReason.HEADER)
    while header := (yield from _Section(lines, header, columns, source, options).read_rows()):
        if mismatch := describe_mismatch(header.names, columns):
            raise BadInput(
                "column-unknown",
                f"{source}: line {header.line}: looks like the header of another file, and "
                f"{mismatch}. Run the files separately, or pass --keep-lines {header.line} if it "
                "is a row.",
            )
        yield SkippedLines(header.line, header.last_line, SkipReason.REPEATED_HEADER)


class _Section:
    """The records between one header and the next."""

    def __init__(
        self,
        lines: Sequence[str],
        header: Header,
        columns: Sequence[str],
        source: str,
        options: InputOptions,
    ) -> None:
        self._lines = lines
        self._header = header
        self._source = source
        self._options = options
        self._indexes = [indexes[0] for indexes in find_column_indexes(header.names, columns)]
        self._column_count = len(header.names)
        self._is_single_column = header.name_count == 1
        self._is_first_row = True
        self._follows_empty_line = False

    def read_rows(self) -> Generator[RowValues | SkippedLines, None, Header | None]:
        """Yield the section's entries, and return the next section's header, if any."""
        header, options = self._header, self._options
        detector = RepeatedHeaderDetector(header, self._source, options)
        for record in read_records(self._lines, header.dialect, self._source, header.last_line + 1):
            line, last_line, _ = record
            if record.is_empty:
                self._follows_empty_line = True
                yield SkippedLines(line, last_line, SkipReason.EMPTY)
            elif line in options.skip_lines:
                yield SkippedLines(line, last_line, SkipReason.REQUESTED)
            elif line in options.keep_lines:
                yield self._build_row(record, is_kept=True)
            elif CODE_FENCE.fullmatch(self._lines[line - 1]):
                yield SkippedLines(line, last_line, SkipReason.CODE_FENCE)
            elif record.cells == header.names and not self._is_single_column:
                return header._replace(line=line, last_line=last_line)
            elif next_header := detector.detect(line, self._lines[line - 1]):
                return next_header
            else:
                yield self._build_row(record, is_kept=False)
        return None

    def _build_row(self, record: CsvRecord, *, is_kept: bool) -> RowValues:
        line, last_line, cells = record
        if cells is None:
            return RowValues(line, last_line, (), _BROKEN_QUOTE)
        error = None if is_kept else self._describe_ambiguity(record, cells)
        if not error and "".join(cells[self._column_count :]).strip():
            error = (
                f"has {len(cells)} values under {self._column_count} columns; "
                f"put quotes around a value that holds {self._header.dialect.delimiter!r}"
            )
        self._is_first_row = False
        values = [cells[index] if index < len(cells) else "" for index in self._indexes]
        return RowValues(line, last_line, values, error)

    def _describe_ambiguity(self, record: CsvRecord, cells: list[str]) -> str | None:
        line, last_line, _ = record
        if last_line > line and may_merge_rows(
            self._lines[line - 1 : last_line],
            self._lines[self._header.line - 1],
            self._header.dialect.delimiter,
            self._column_count,
        ):
            return (
                f"has a quote that closes on line {last_line}, but those lines look like separate "
                f"rows; pass --literal-quotes if they are, or --keep-lines {line} if they are one"
            )
        if kind := self._classify_annotation(cells):
            return (
                f"looks like {kind}; pass --keep-lines {line} to run it, or --skip-lines {line} "
                "to leave it out"
            )
        return None

    def _classify_annotation(self, cells: list[str]) -> str | None:
        if cells == self._header.names:
            return "a repeated header"
        if is_total_row(cells):
            return "a total"
        if len(cells) == 1 and not self._is_single_column:
            if self._follows_empty_line or cells[0].startswith("#"):
                return "a note, since it has no delimiter"
        else:
            self._follows_empty_line = False
        if self._is_first_row:
            sample = sample_rows(self._header, self._lines, self._source)[1:]
            if is_units_row(cells, [row.cells for row in sample if row.cells]):
                return "a row of units or types"
        return None
