"""Recognizes CSV records that annotate a table, such as totals and units, and are not its data."""

import re
from collections.abc import Sequence

_MAX_UNIT_LENGTH = 16
_MIN_SAMPLE_ROWS = 2

_NUMBER = re.compile(r"\W{0,3}\d[\d\W]*")
_TOTAL_LABEL = re.compile(r"(?:grand |sub-?)?(?:totals?|sum)", re.IGNORECASE)
# A number with an optional currency or unit, a formula, or only punctuation.
_QUANTITY = re.compile(r"\W*+(?:(?:[A-Z]{3} ?)?\d[\d\W]*+[^\W\d]{0,12}\W?)?|=.*")
_UNIT_OR_TYPE = re.compile(
    r"\(.*\)|\[.*\]|:?-{3,}:?|={3,}|text|str(ing)?|int(eger)?|number|float|date|bool(ean)?",
    re.IGNORECASE,
)


def is_total_row(cells: Sequence[str]) -> bool:
    """Return whether the first value is a label such as `Total`, and only quantities follow."""
    if not _TOTAL_LABEL.match("".join(cells).lstrip()):
        return False
    first, *others = filter(None, map(str.strip, cells))
    label = _TOTAL_LABEL.match(first)
    return label is not None and all(map(_QUANTITY.fullmatch, (first[label.end() :], *others)))


def is_units_row(cells: Sequence[str], later_rows: Sequence[Sequence[str]]) -> bool:
    """Return whether the first row below a header has units or types, and no data.

    Either each value is written as a unit or a type, or the row has short words and no number in
    the columns where `later_rows` have numbers.
    """
    values = [cell.strip() for cell in cells]
    if any(len(value) > _MAX_UNIT_LENGTH for value in values):
        return False
    if all(map(_UNIT_OR_TYPE.fullmatch, filter(None, values))):
        return True
    numeric_values = [
        value for index, value in enumerate(values) if _is_numeric_column(later_rows, index)
    ]
    return (
        len(values) > 1
        and any(numeric_values)
        and not any(_NUMBER.match(value) for value in numeric_values)
    )


def _is_numeric_column(rows: Sequence[Sequence[str]], index: int) -> bool:
    values = [value for row in rows if index < len(row) and (value := row[index].strip())]
    return len(values) >= _MIN_SAMPLE_ROWS and all(map(_NUMBER.fullmatch, values))
