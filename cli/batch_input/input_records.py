"""The options and the results that the readers of batch input files share."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from math import inf
from typing import NamedTuple

from ...domain.errors import BadInput

CODE_FENCE = re.compile(r"```[a-z]*\s*")  # around a table that was copied from Markdown
_LINE_RANGE = re.compile(r"([1-9][0-9]{0,11})(?:\s*(-)\s*([1-9][0-9]{0,11})?)?")


class LineSet:
    """Line numbers, given as items such as `3`, `5-9` or `12-`, which has no upper bound."""

    def __init__(self, items: Sequence[str] = (), option: str = "") -> None:
        # Alternating starts and exclusive ends of disjoint ranges, in ascending order.
        self._bounds: list[float] = []
        for start, end in sorted(_parse_line_range(item, option) for item in items):
            if self._bounds and start <= self._bounds[-1]:
                self._bounds[-1] = max(self._bounds[-1], end)
            else:
                self._bounds += (start, end)

    def __contains__(self, line: int) -> bool:
        return bisect_right(self._bounds, line) % 2 == 1


def _parse_line_range(item: str, option: str) -> tuple[int, float]:
    if match := _LINE_RANGE.fullmatch(item):
        first = int(match[1])
        last = int(match[3]) if match[3] else inf if match[2] else first
        if first <= last:
            return first, last + 1
    raise BadInput(
        "option-invalid", f"{option}: {item[:40]!r} is not a line number or a range such as 5-9."
    )


@dataclass(frozen=True, kw_only=True)
class InputOptions:
    """`skip_lines` and `keep_lines` apply to the records that start on those lines."""

    id_column: str | None = None
    delimiter: str | None = None  # detected from the header if None
    literal_quotes: bool = False
    skip_lines: LineSet = field(default_factory=LineSet)
    keep_lines: LineSet = field(default_factory=LineSet)  # read as data, whatever they resemble


class SkipReason(StrEnum):
    HEADER = "header"
    BEFORE_HEADER = "before-header"
    REPEATED_HEADER = "repeated-header"
    EMPTY = "empty"
    CODE_FENCE = "code-fence"
    REQUESTED = "requested"


class SkippedLines(NamedTuple):
    line: int
    last_line: int
    reason: SkipReason


class RowValues(NamedTuple):
    """A row's value for each requested column. `values` may be empty if `error` is set."""

    line: int
    last_line: int
    values: Sequence[str]
    error: str | None = None
