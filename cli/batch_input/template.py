"""A prompt template with `{column}` placeholders. Substituted values are never expanded."""

import re
from collections.abc import Sequence

from ...domain.errors import BadInput

# Braces around quotes, line breaks or nothing are text, so that a prompt can show JSON.
_NAME = r"""[ ]*([^\s{}"'][^{}"\n]*?)[ ]*"""
_PLACEHOLDER = re.compile(rf"\{{(\{{{_NAME}\}})\}}|\{{{_NAME}\}}")


def normalize_column_name(name: str) -> str:
    """Return `name` in a form that ignores letter case and word separators."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


class Template:
    """A parsed prompt template. `{{name}}` is the escape for the literal text `{name}`."""

    def __init__(self, text: str) -> None:
        names = (match[3] for match in _PLACEHOLDER.finditer(text) if match[3])
        self.columns = tuple(dict.fromkeys(names))
        if not self.columns:
            raise BadInput(
                "template-invalid",
                "The prompt names no column, so every row would be the same. Name one in single "
                "braces, as in 'Classify: {body}'.",
            )
        # For each placeholder, the literal text before it and the index of its column.
        self._placeholders: list[tuple[str, int]] = []
        literal, offset = "", 0
        for match in _PLACEHOLDER.finditer(text):
            literal += text[offset : match.start()] + (match[1] or "")
            offset = match.end()
            if match[3]:
                self._placeholders.append((literal, self.columns.index(match[3])))
                literal = ""
        self._suffix = literal + text[offset:]

    def render(self, values: Sequence[str]) -> str:
        """Return the prompt for `values`, which are in the order of `columns`."""
        parts = [literal + values[index] for literal, index in self._placeholders]
        return "".join(parts) + self._suffix
