"""Parsed values of user-written documents, and formatting of their validation errors."""

import difflib
import json
import math
import re
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, cast, get_args

from pydantic import BaseModel, BeforeValidator, RootModel, ValidationError, model_validator
from pydantic_core import ErrorDetails

from .records import MAX_INTEGER, Record

MAX_DEPTH = 64
MAX_REPORTED_ERRORS = 10


class UnquotedScalar(str):
    """A scalar written without quotes. The field's type decides whether it is text or a number."""

    __slots__ = ()


class MappingWithBlanks(dict[str, object]):
    """A mapping in which the `blank_keys` were written with no value, not even `null`."""

    def __init__(self, values: dict[str, object], blank_keys: list[str]) -> None:
        super().__init__(values)
        self.blank_keys = blank_keys


class Constraints(Record):
    """Optional limits. A blank key is rejected, because it would silently disable its limit."""

    @model_validator(mode="before")
    @classmethod
    def _reject_blank_keys(cls, value: object) -> object:
        if isinstance(value, MappingWithBlanks):
            raise ValueError(f"{value.blank_keys[0][:80]}: has no value; give it one, or remove it")
        return value


def format_validation_errors(error: ValidationError, model: type[BaseModel], source: str) -> str:
    """Return one line per error, with the source, the field and the fix, but no input value."""
    errors = error.errors(include_url=False, include_input=False)
    lines: list[str] = []
    for details in errors[:MAX_REPORTED_ERRORS]:
        parts = source, format_field_path(details["loc"]), _describe_error(details, model)
        lines.append(": ".join(filter(None, parts)))
    if len(errors) > MAX_REPORTED_ERRORS:
        lines.append(f"and {len(errors) - MAX_REPORTED_ERRORS} more problems")
    return "\n".join(lines)


def format_field_path(path: Iterable[str | int]) -> str:
    """Return a path of keys and indexes in the form `messages[0].content`."""
    segments = (
        f"[{segment}]" if isinstance(segment, int) else f".{segment[:80]}"
        for segment in path
        if segment != "[key]"
    )
    return "".join(segments).removeprefix(".")


def _describe_error(details: ErrorDetails, model: type[BaseModel]) -> str:
    match details["type"]:
        case "extra_forbidden" | "unexpected_keyword_argument":
            *parents, key = details["loc"]
            valid_keys = _list_field_names(model, parents)
            if not valid_keys:
                return "unknown key; remove it, since none is accepted here"
            closest = difflib.get_close_matches(str(key)[:80].lower(), valid_keys, n=1)
            if closest:
                return f"unknown key; did you mean {closest[0]}?"
            return f"unknown key; remove it, or use one of: {', '.join(valid_keys)}"
        case "missing":
            return "is required; add it"
        case "tuple_type" | "list_type":
            return "must be a list, such as [a, b]"
        case "model_type" | "dataclass_type" | "dict_type":
            return "must be a mapping of keys to values"
        case _:
            return details["msg"].removeprefix("Value error, ").replace("Input should", "should")


def _list_field_names(model: type[BaseModel], path: list[str | int]) -> list[str]:
    for segment in path:
        # Any other segment is an index or a mapping key, and does not change the model.
        if field := model.__pydantic_fields__.get(str(segment)):
            model = next(_find_models(field.annotation), model)
    return sorted(model.__pydantic_fields__)


def _find_models(annotation: Any) -> Iterator[type[BaseModel]]:
    if hasattr(annotation, "__pydantic_fields__"):  # a record, or a pydantic dataclass
        yield annotation
    for argument in get_args(annotation):
        yield from _find_models(argument)


_SURROGATE = re.compile(r"[\ud800-\udfff]")
_JSON_SCALAR = re.compile(r"true|false|-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")


def to_json_value(value: Any) -> Any:
    """Give the unquoted scalars in `value` their JSON types: `7` is a number, `007` is text."""
    return _convert(value, 0)


def _convert(value: Any, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise ValueError(f"nests deeper than {MAX_DEPTH} levels")
    if isinstance(value, str) and _SURROGATE.search(value):
        raise ValueError("contains half of a \\u escape pair (an unpaired surrogate); remove it")
    if isinstance(value, dict):
        return {key: _convert(item, depth + 1) for key, item in cast(dict[str, Any], value).items()}
    if isinstance(value, list | tuple):
        return [_convert(item, depth + 1) for item in cast(list[Any], value)]
    if isinstance(value, UnquotedScalar):
        spelling = value.lower()
        value = json.loads(spelling) if _JSON_SCALAR.fullmatch(spelling) else str(value)
    if isinstance(value, int | float) and not (abs(value) <= MAX_INTEGER and math.isfinite(value)):
        raise ValueError("contains a number that JSON cannot represent exactly; put it in quotes")
    return value


class JsonDocument(RootModel[Annotated[dict[str, Any], BeforeValidator(to_json_value)]]):
    """A file that contains any JSON object, such as a schema."""
