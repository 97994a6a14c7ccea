"""Reads the rows of a JSON Lines file. Each line is one row, or is skipped."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import cast

import orjson

from ...domain.errors import BadInput
from .columns import build_mismatch_error, describe_mismatch, find_column_indexes
from .input_records import CODE_FENCE, InputOptions, RowValues, SkippedLines, SkipReason

_ARRAY_START = re.compile(r"\s*\[\s*(\{|$)")
_NOT_AN_OBJECT = "is not one JSON object of valid text"


class _InvalidValue:
    """Replaces a value that cannot reach a prompt unchanged. It fails only a row that uses it."""

    def __init__(self, error: str) -> None:
        self.error = error


def _parse_constant(name: str) -> _InvalidValue:
    return _InvalidValue(f"has {name}, which is not JSON; write null, or put it in quotes")


def _build_object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        for key, count in Counter(key for key, _ in pairs).items():
            if count > 1:
                fields[key] = _InvalidValue(f"repeats the key {key[:40]!r}; keep one")
    return fields


# Fragments keep numbers as they were typed.
_DECODER = json.JSONDecoder(
    parse_int=orjson.Fragment,
    parse_float=orjson.Fragment,
    parse_constant=_parse_constant,
    object_pairs_hook=_build_object,
)


def read_json_lines(
    lines: Sequence[str], columns: Sequence[str], source: str, options: InputOptions
) -> Iterator[RowValues | SkippedLines]:
    """Yield an entry for each of `lines`. Raises `BadInput` if no row has the `columns`."""

    @lru_cache(maxsize=256)
    def select_keys(names: tuple[str, ...]) -> list[str] | str:
        """Return the key for each column, or a description of the mismatch."""
        return describe_mismatch(names, columns) or [
            names[indexes[0]] for indexes in find_column_indexes(names, columns)
        ]

    first_names: tuple[str, ...] | None = None
    has_rows = has_columns = False
    for number, line in enumerate(lines, 1):
        if not line.strip():
            yield SkippedLines(number, number, SkipReason.EMPTY)
            continue
        if number in options.skip_lines:
            yield SkippedLines(number, number, SkipReason.REQUESTED)
            continue
        if CODE_FENCE.fullmatch(line):
            yield SkippedLines(number, number, SkipReason.CODE_FENCE)
            continue
        if not has_rows and _ARRAY_START.match(line):
            raise BadInput(
                "file-invalid",
                f"{source}: line {number}: starts a JSON array, and is not JSON Lines; write one "
                "object on each line, as `jq -c '.[]'` does",
            )
        has_rows = True
        if (fields := _parse_object(line)) is None:
            yield RowValues(number, number, (), _NOT_AN_OBJECT)
            continue
        names = tuple(fields)
        first_names = first_names or names
        if isinstance(keys := select_keys(names), str):
            yield RowValues(number, number, (), keys)
        else:
            has_columns = True
            yield _build_row(number, [fields[key] for key in keys])
    if has_rows and not has_columns:
        if first_names:
            raise build_mismatch_error(source, first_names, columns)
        raise BadInput("file-invalid", f"{source}: is not JSON Lines, with one object on each line")


def _parse_object(line: str) -> dict[str, object] | None:
    try:
        value = _DECODER.decode(line)
    except ValueError, RecursionError:
        return None
    return cast(dict[str, object], value) if isinstance(value, dict) else None


def _build_row(line: int, values: Sequence[object]) -> RowValues:
    texts: list[str] = []
    errors: list[str] = []

    def record_error(value: _InvalidValue) -> None:
        errors.append(value.error)

    for value in values:
        try:
            encoded = orjson.dumps(value, default=record_error)
        except TypeError:  # half a surrogate pair, or nesting above orjson's limit
            return RowValues(line, line, (), _NOT_AN_OBJECT)
        text = value if isinstance(value, str) else encoded.decode()
        texts.append("" if value is None or isinstance(value, _InvalidValue) else text)
    return RowValues(line, line, texts, errors[0] if errors else None)
