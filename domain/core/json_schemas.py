"""JSON Schema validation, for jobs and qualification suites alike. No reference is ever fetched."""

import json
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import jsonschema_rs

_DRAFTS_BY_URI = {
    "json-schema.org/draft-04/schema": jsonschema_rs.Draft4,
    "json-schema.org/draft-06/schema": jsonschema_rs.Draft6,
    "json-schema.org/draft-07/schema": jsonschema_rs.Draft7,
    "json-schema.org/draft/2019-09/schema": jsonschema_rs.Draft201909,
    "json-schema.org/draft/2020-12/schema": jsonschema_rs.Draft202012,
}
# Any other key of a schema was chosen by its author, and is content.
_KEYWORD = re.compile(
    r"\$(anchor|defs|id|ref|schema)|(all|any|one|multiple)Of|not|if|then|else"
    r"|(additional|pattern|unevaluated|min|max)Properties|properties|propertyNames|required"
    r"|(additional|prefix|unevaluated|unique|min|max)Items|items|contains|(min|max)Contains"
    r"|(min|max)(imum|Length)|exclusive(Min|Max)imum|dependent(Required|Schemas)|dependencies"
    r"|definitions|description|enum|examples|format|pattern|title|type"
)


class SchemaFailure(NamedTuple):
    """Why a schema did not accept a document. It quotes neither of them."""

    kind: Literal["mismatch", "invalid-schema", "unresolved-reference", "timeout"]
    location: str = "$"  # in the schema, for `invalid-schema`


# The signature of `evaluate_schema`, so that a caller can run it under a timeout.
SchemaEvaluator = Callable[[str, str | None], SchemaFailure | None]


def evaluate_schema(schema_text: str, json_text: str | None = None) -> SchemaFailure | None:
    """Check the schema, and validate `json_text` against it if that is given.

    Formats are asserted. The running time is not bounded, since a pattern may backtrack.
    """
    validator = _compile_schema(schema_text)
    if isinstance(validator, SchemaFailure):
        return validator
    try:
        is_valid = json_text is None or validator.is_valid(json_text)
    except ValueError:  # the document is nested too deeply, or has an unpaired surrogate
        is_valid = False
    return None if is_valid else SchemaFailure("mismatch")


@lru_cache(maxsize=64)  # a batch, or an application, sends the same schema with every job
def _compile_schema(schema_text: str) -> jsonschema_rs.JsonTextValidator | SchemaFailure:
    try:
        return _build_validator(json.loads(schema_text))
    except jsonschema_rs.ValidationError as error:
        if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Referencing):
            return SchemaFailure("unresolved-reference")
        return SchemaFailure("invalid-schema", _format_location(error.instance_path))
    except jsonschema_rs.ReferencingError:
        return SchemaFailure("unresolved-reference")
    except ValueError, RecursionError:
        return SchemaFailure("invalid-schema")


def _build_validator(schema: Any) -> jsonschema_rs.JsonTextValidator:
    declared_draft = _pop_declared_draft(schema)
    try:
        return _build_validator_for_draft(schema, declared_draft or jsonschema_rs.Draft202012)
    except jsonschema_rs.ValidationError as error:
        if declared_draft or "items" not in error.instance_path:
            raise
    # 2019-09 is the latest draft in which `items` may be an array, as it is in draft-07.
    return _build_validator_for_draft(schema, jsonschema_rs.Draft201909)


def _pop_declared_draft(schema: Any) -> int | None:
    """Remove `$schema` and return its draft. An unknown meta-schema counts as undeclared."""
    if isinstance(schema, bool) or not isinstance(schema.get("$schema"), str):
        return None
    return _DRAFTS_BY_URI.get(schema.pop("$schema").partition("://")[2].removesuffix("#"))


def _build_validator_for_draft(schema: Any, draft: int) -> jsonschema_rs.JsonTextValidator:
    def build_validator(syntax: Literal["ecma262", "engine"]) -> jsonschema_rs.JsonTextValidator:
        return jsonschema_rs.JsonTextValidator(
            schema,
            draft=draft,
            validate_formats=True,
            offline=True,
            pattern_options=jsonschema_rs.FancyRegexOptions(syntax=syntax),
        )

    try:
        return build_validator("ecma262")
    except jsonschema_rs.ValidationError as error:
        if not isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Format):
            raise
    # Schemas generated from Python code use syntax that ECMA-262 lacks, such as `\Z` and `{,3}`.
    return build_validator("engine")


def _format_location(path: list[str | int]) -> str:
    """Format `path` as `$.properties.*.type`, with `*` for each name that the caller chose."""
    segments = (
        f"[{key}]" if isinstance(key, int) else f".{key}" if _KEYWORD.fullmatch(key) else ".*"
        for key in path
    )
    return f"${''.join(segments)}"
