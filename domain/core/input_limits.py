"""Size checks that keep the cost of validating untrusted input proportional to its length."""

import re
from functools import cache
from typing import Any, cast

from pydantic import BaseModel
from pydantic_core import SchemaValidator

# Below this length an input is too short to produce many errors, so all of them are reported.
FAIL_FAST_LENGTH = 16 * 2**10

_COLLECTION_SCHEMA_TYPES = ("list", "tuple", "set", "frozenset", "dict")

# Matches up to the start of the next JSON value: a comma, or the opening of a non-empty
# collection. Every quantifier is possessive, so matching is linear also on invalid JSON.
_UNTIL_NEXT_VALUE = rb'(?:[^",\[{]++|"[^"]*+"?+|[\[{]\s*+[\]}])*+[,\[{]'


def exceeds_value_count(json_text: bytes, max_values: int) -> bool:
    """Return whether `json_text` has more than `max_values` values, without building any."""
    if sum(map(json_text.count, b",[{")) < max_values:
        return False
    pattern = b"(?:%s){%d}+" % (_UNTIL_NEXT_VALUE, max_values)
    # With escaped backslashes and quotes removed, every remaining quote delimits a string.
    unescaped = json_text.replace(b"\\\\", b"").replace(b'\\"', b"")
    return re.match(pattern, unescaped) is not None


def find_oversized_collection(value: Any, max_items: int) -> list[str | int] | None:
    """Return the path of a list or dict in `value` with more than `max_items` items, if any."""
    if not isinstance(value, list | dict):
        return None
    collection = cast(list[Any] | dict[str, Any], value)
    if len(collection) > max_items:
        return []
    for key, item in collection.items() if isinstance(collection, dict) else enumerate(collection):
        if (
            isinstance(item, (list, dict))
            and (path := find_oversized_collection(item, max_items)) is not None
        ):
            return [key, *path]
    return None


@cache
def get_fail_fast_validator(model: type[BaseModel]) -> SchemaValidator:
    """Return a validator for `model` that stops at the first invalid item of each collection.

    Pydantic otherwise allocates an error for each missing field of each item, about 1 KB for
    every byte of `[{},{},...]`.
    """
    model.model_rebuild()
    # The prebuilt validators of nested models would ignore the changed schema.
    return SchemaValidator(_enable_fail_fast(model.__pydantic_core_schema__), _use_prebuilt=False)


def _enable_fail_fast(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_enable_fail_fast(item) for item in cast(list[Any], schema)]
    if not isinstance(schema, dict):
        return schema
    original = cast(dict[str, Any], schema)
    result = {key: _enable_fail_fast(value) for key, value in original.items()}
    if original.get("type") in _COLLECTION_SCHEMA_TYPES:
        result["fail_fast"] = True
    elif original.get("type") == "default" and "default" in original:
        result["default"] = original["default"]  # a field's value, which is not a schema
    return result
