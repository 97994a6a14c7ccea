"""Matches the columns that a batch uses against the names in its input file."""

from collections.abc import Sequence

from ...domain.errors import BadInput
from .template import normalize_column_name

_MAX_NAMES_SHOWN = 20


def find_column_indexes(names: Sequence[str], columns: Sequence[str]) -> list[list[int]]:
    """Return each column's indexes in `names`: exact matches, or else normalized matches."""
    keys = [normalize_column_name(name) for name in names]
    return [
        [index for index, name in enumerate(names) if name == column]
        or [index for index, key in enumerate(keys) if key == normalize_column_name(column)]
        for column in columns
    ]


def describe_mismatch(names: Sequence[str], columns: Sequence[str]) -> str | None:
    """Return None if each of `columns` matches exactly one of `names`."""
    for column, indexes in zip(columns, find_column_indexes(names, columns), strict=True):
        if not indexes:
            return f"has no column {column!r}"
        if len(indexes) > 1:
            return f"has {len(indexes)} columns {column!r}"
    return None


def build_mismatch_error(source: str, names: Sequence[str], columns: Sequence[str]) -> BadInput:
    listed_names = ", ".join(repr(name[:40]) for name in names[:_MAX_NAMES_SHOWN])
    return BadInput(
        "column-unknown",
        f"{source}: {describe_mismatch(names, columns)}; its columns are {listed_names}. In the "
        "prompt, {name} takes a column's value, and {{name}} is plain text.",
    )
