"""Reads `placet.yaml`."""

from pathlib import Path

from ...domain.core.enums import Category
from ...domain.errors import BadInput
from ...domain.registry.configuration import Configuration
from ...domain.routing.catalogue import build_catalogue
from .documents import parse_document, read_text


def read_configuration(path: Path) -> Configuration:
    """Return the configuration in `path`, or the defaults if the file is missing or empty."""
    return read_optional_configuration(path) or Configuration()


def read_optional_configuration(path: Path) -> Configuration | None:
    """Return the configuration in `path`, or None if the file is missing or empty."""
    return parse_configuration(read_text(path), str(path)) if path.exists() else None


def parse_configuration(text: str, source: str) -> Configuration | None:
    """Validate `text`. Return None if it has only whitespace and comments; `{}` is not empty."""
    configuration = parse_document(text, Configuration, source=source)
    if not configuration.model_fields_set and _is_empty(text, source):
        return None
    build_catalogue(Category.MECHANICAL, configuration.providers, (), {}, {})  # checks the ids
    for index, budget in enumerate(configuration.budgets):
        if budget.key_aliases is not None:
            raise BadInput(
                "file-invalid",
                f"{source}: budgets[{index}].key_aliases: is derived from the API keys; remove it",
            )
    return configuration


def _is_empty(valid_text: str, source: str) -> bool:
    try:
        parse_document(valid_text, Configuration, source=source, may_be_empty=False)
    except BadInput:
        return True
    return False
