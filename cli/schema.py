"""`placet schema`: the JSON Schema of each file format, for editors and other validators."""

import importlib
from datetime import timedelta
from typing import Any

import click
from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema

from ..domain.core.durations import format_duration
from ..domain.core.rational import Fraction
from .output import json_option, print_json

# format: (module under placet.domain, record). Each is published as docs/schemas/<format>.json.
FORMATS = {
    "plan": ("planning.decision", "PlanFile"),
    "route": ("routing.decision", "RouteFile"),
    "place": ("planning.placement", "PlaceFile"),
    "config": ("registry.configuration", "Configuration"),
    "suite": ("qualification.suite", "Suite"),
    "policy": ("qualification.policy", "QualificationPolicy"),
}


class _InputSchemaGenerator(GenerateJsonSchema):
    """Generates the schema of a file as it is written, rather than of the parsed record."""

    def datetime_schema(self, schema: Any) -> dict[str, Any]:
        return {"type": "string", "anyOf": [{"format": "date-time"}, {"format": "date"}]}

    def encode_default(self, dft: Any) -> Any:
        if isinstance(dft, timedelta):
            return format_duration(dft)
        return str(dft) if isinstance(dft, Fraction) else super().encode_default(dft)

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def build_file_schema(name: str) -> dict[str, Any]:
    module, record = FORMATS[name]
    model: type[BaseModel] = getattr(
        importlib.import_module(f"..domain.{module}", __package__), record
    )
    json_schema = model.model_json_schema(schema_generator=_InputSchemaGenerator)
    return {"$schema": _InputSchemaGenerator.schema_dialect} | json_schema


@click.command()
@click.argument("name", type=click.Choice(list(FORMATS), case_sensitive=False))
@json_option
def schema(name: str, as_json: bool) -> None:
    """Print the JSON Schema of a file format. `config` is placet.yaml."""
    print_json(build_file_schema(name))
