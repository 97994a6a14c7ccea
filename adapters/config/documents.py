"""Reads the YAML and JSON files that users write."""

import itertools
import json
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

import yaml
from pydantic import BaseModel, ValidationError

from ...domain.core.documents import (
    MAX_DEPTH,
    MappingWithBlanks,
    UnquotedScalar,
    format_validation_errors,
)
from ...domain.core.input_limits import (
    FAIL_FAST_LENGTH,
    exceeds_value_count,
    get_fail_fast_validator,
)
from ...domain.errors import BadInput

MAX_FILE_BYTES = 64 * 2**20
MAX_VALUES = 5_000_000  # including those that aliases expand to
# Limits a mapping, where each unknown key produces an error, and a YAML list, where an item can be
# an alias that is much shorter than the record it expands to.
MAX_COLLECTION_ITEMS = 100_000

_SCALAR_CACHE_SIZE = 4096  # equal scalars share an `UnquotedScalar`, which takes over 100 bytes
_TOO_MANY_VALUES = f"has more than {MAX_VALUES:,} values, which is the limit; remove some"
_TOO_MANY_ITEMS = f"has more than {MAX_COLLECTION_ITEMS:,} items, which is the limit; remove some"

_NULL_SPELLINGS = {"", "~", "null", "Null", "NULL"}
_WHITESPACE_HINTS = {
    "\t": "indent with spaces, and not with tabs",
    "\xa0": "type a plain space for each non-breaking one",
}


def read_document[Model: BaseModel](path: Path, model: type[Model]) -> Model:
    """Parse a file, or stdin for `-`. An error names the file, the field and the fix."""
    return parse_document(read_text(path), model, source=str(path))


def read_constraints[Model: BaseModel](path: Path, model: type[Model]) -> Model:
    """Parse a file of constraints like `read_document`, but reject an empty one."""
    return parse_document(read_text(path), model, source=str(path), may_be_empty=False)


def read_text(path: Path, max_bytes: int = MAX_FILE_BYTES) -> str:
    try:
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as file:
            data = file.read(max_bytes + 1)
        if len(data) > max_bytes:
            raise BadInput("file-too-large", f"{path}: is over the limit of {max_bytes:,} bytes")
        return data.decode("utf-8-sig")
    except OSError as error:
        raise BadInput("file-unreadable", f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise BadInput("file-not-utf8", f"{path}: is not UTF-8 text; save it as UTF-8") from None


def parse_document[Model: BaseModel](
    text: str, model: type[Model], *, source: str, may_be_empty: bool = True
) -> Model:
    try:
        is_json = source.lower().endswith(".json")
        if is_json and text.strip():
            data, expanded_length = _parse_json(text), len(text)
        else:
            reader = _YamlReader(text)
            data = reader.read_document()
            expanded_length = len(text) + reader.aliased_value_count
        if data is None and not may_be_empty:
            raise ValueError("is empty; fill it in, or leave its option out")
        if data is not None and expanded_length >= FAIL_FAST_LENGTH:
            return get_fail_fast_validator(model).validate_python(data)
        return model.model_validate({} if data is None else data)
    except ValidationError as error:
        raise BadInput("file-invalid", format_validation_errors(error, model, source)) from None
    except yaml.MarkedYAMLError as error:
        raise BadInput("file-invalid", f"{source}: {_describe_yaml_error(error, text)}") from None
    except json.JSONDecodeError as error:
        message = f"line {error.lineno}: not JSON: {error.msg}"
        raise BadInput("file-invalid", f"{source}: {message}") from None
    except RecursionError:
        raise BadInput("file-invalid", f"{source}: nests deeper than {MAX_DEPTH} levels") from None
    except (yaml.YAMLError, ValueError) as error:
        raise BadInput("file-invalid", f"{source}: {error}") from None


def _describe_yaml_error(error: yaml.MarkedYAMLError, text: str) -> str:
    """Describe `error`, with hints about invisible characters, which the parser omits."""
    if error.problem_mark is None:
        return f"not YAML: {error.problem}"
    line_number = error.problem_mark.line + 1
    nearby_text = "".join(text.splitlines(keepends=True)[max(0, line_number - 2) : line_number])
    hints = (hint for character, hint in _WHITESPACE_HINTS.items() if character in nearby_text)
    return "; ".join([f"line {line_number}: not YAML: {error.problem}", *hints])


def _parse_json(text: str) -> object:
    if len(text) > MAX_VALUES and exceeds_value_count(text.encode(), MAX_VALUES):
        raise ValueError(_TOO_MANY_VALUES)
    intern_scalar = lru_cache(_SCALAR_CACHE_SIZE)(UnquotedScalar)
    return json.loads(
        text,
        parse_int=intern_scalar,
        parse_float=intern_scalar,
        parse_constant=intern_scalar,
        object_pairs_hook=_build_unique_mapping,
    )


def _build_unique_mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(pairs) > MAX_COLLECTION_ITEMS:
        raise ValueError(f"a mapping {_TOO_MANY_ITEMS}")
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        keys = sorted(key for key, _ in pairs)
        repeated = next(key for key, next_key in itertools.pairwise(keys) if key == next_key)
        raise ValueError(f"the key {repeated!r} is repeated; keep one")
    return mapping


class _YamlReader:
    """Builds values from parser events, so that scalars stay as typed and aliases are counted."""

    def __init__(self, text: str) -> None:
        self._events = cast(Iterator[Any], yaml.parse(text, yaml.CSafeLoader))  # pyright: ignore[reportUnknownMemberType]
        self._anchors: dict[str, tuple[object, int]] = {}
        self._value_count = 0
        self._intern_scalar = lru_cache(_SCALAR_CACHE_SIZE)(UnquotedScalar)
        self.aliased_value_count = 0

    def read_document(self) -> object:
        documents = [
            self._read_value(next(self._events), 0)
            for event in self._events
            if type(event) is yaml.DocumentStartEvent
        ]
        documents = [document for document in documents if document is not None]
        if len(documents) > 1:
            raise ValueError("holds several YAML documents; keep one")
        return documents[0] if documents else None

    def _read_value(self, event: Any, depth: int) -> object:
        event_type: type = event.__class__
        if event_type is yaml.AliasEvent:
            return self._resolve_alias(event)
        count_before = self._value_count
        self._value_count += 1
        if self._value_count > MAX_VALUES:
            raise ValueError(_TOO_MANY_VALUES)
        if event.tag not in (None, "!", "tag:yaml.org,2002:str"):
            raise _build_error(event, "YAML tags are not supported; remove the tag")
        value: object
        if event_type is yaml.ScalarEvent:
            is_unquoted = event.implicit[0]
            value = event.value
            if is_unquoted:
                value = None if value in _NULL_SPELLINGS else self._intern_scalar(value)
        elif depth >= MAX_DEPTH:
            raise _build_error(event, f"nests deeper than {MAX_DEPTH} levels")
        elif event_type is yaml.SequenceStartEvent:
            value = self._read_sequence(depth + 1)
        else:
            value = self._read_mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self._value_count - count_before
        return value

    def _resolve_alias(self, event: Any) -> object:
        if event.anchor not in self._anchors:
            raise _build_error(event, f"the alias *{event.anchor} has no complete anchor before it")
        value, size = self._anchors[event.anchor]
        self._value_count += size
        self.aliased_value_count += size
        if self._value_count > MAX_VALUES:
            raise _build_error(event, f"aliases expand the file to more than {MAX_VALUES:,} values")
        return value

    def _read_sequence(self, depth: int) -> list[object]:
        items: list[object] = []
        while type(event := next(self._events)) is not yaml.SequenceEndEvent:
            if len(items) == MAX_COLLECTION_ITEMS:
                raise _build_error(event, f"this list {_TOO_MANY_ITEMS}")
            items.append(self._read_value(event, depth))
        return items

    def _read_mapping(self, depth: int) -> dict[str, object]:
        mapping: dict[str, object] = {}
        blank_keys: list[str] = []
        while type(event := next(self._events)) is not yaml.MappingEndEvent:
            if type(event) is not yaml.ScalarEvent:
                raise _build_error(event, "a key must be text")
            if len(mapping) == MAX_COLLECTION_ITEMS:
                raise _build_error(event, f"this mapping {_TOO_MANY_ITEMS}")
            if event.value in mapping:
                raise _build_error(event, f"the key {event.value!r} is repeated; keep one")
            value_event = next(self._events)
            value = mapping[event.value] = self._read_value(value_event, depth)
            if value is None and type(value_event) is yaml.ScalarEvent and not value_event.value:
                blank_keys.append(event.value)
        if "<<" in mapping:
            merged = mapping.pop("<<")
            for defaults in cast(list[object], merged) if isinstance(merged, list) else [merged]:
                if not isinstance(defaults, dict):
                    raise _build_error(event, "<< merges only mappings")
                mapping = cast(dict[str, object], defaults) | mapping
        return MappingWithBlanks(mapping, blank_keys) if blank_keys else mapping


def _build_error(event: Any, message: str) -> ValueError:
    return ValueError(f"line {event.start_mark.line + 1}: {message}")
