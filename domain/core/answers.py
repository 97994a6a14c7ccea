"""Extraction of the answer from a model's output, for jobs and qualification suites alike."""

import json
import re
from functools import cache
from textwrap import dedent
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

# Longer output is not parsed as Markdown, which bounds the parser's time.
MAX_MARKDOWN_CHARACTERS = 2**20
MAX_MARKDOWN_LINES = 20_000

_CLOSING_TAGS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<reasoning>": "</reasoning>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "◁think▷": "◁/think▷",
}
_OPENING_TAG = re.compile(rf"\s*({'|'.join(map(re.escape, _CLOSING_TAGS))})")
_CODE_SPAN = re.compile(r"(`++)([^\n]*[^`\n])\1")


class ExtractedAnswer(NamedTuple):
    """A model's output without its reasoning."""

    text: str
    code_blocks: tuple[str, ...] = ()  # the content of each fenced code block in `text`
    is_code: bool = False  # `text` is one code block or code span, and nothing else

    @property
    def unfenced_text(self) -> str:
        """The content of the code block that is the whole answer, or else the answer's text."""
        return self.code_blocks[0].strip() if self.is_code else self.text

    @property
    def json_text(self) -> str | None:
        """The answer if it is JSON, or else the JSON in its code blocks if that is unambiguous."""
        if _is_json(self.text):
            return self.text
        documents = {block.strip() for block in self.code_blocks if _is_json(block)}
        return documents.pop() if len(documents) == 1 else None


def extract_answer(output: str) -> ExtractedAnswer:
    """Remove the reasoning from `output`, and find its code blocks as CommonMark defines them."""
    body = strip_reasoning(output)
    text = body.strip()
    line_count = max(body.count("\n"), body.count("\r"))
    if len(body) > MAX_MARKDOWN_CHARACTERS or line_count > MAX_MARKDOWN_LINES:
        return ExtractedAnswer(text)
    if (span := _CODE_SPAN.fullmatch(text)) and span[1] not in span[2]:
        return ExtractedAnswer(text, (span[2],), is_code=True)
    if "```" not in text and "~~~" not in text:
        return ExtractedAnswer(text)
    tokens = _create_markdown_parser().parse(dedent(body))
    blocks = tuple(token.content for token in tokens if token.type == "fence")
    return ExtractedAnswer(text, blocks, is_code=len(tokens) == len(blocks) == 1)


def strip_reasoning(output: str) -> str:
    """Return what follows the reasoning blocks that start `output`.

    The result is empty if a block is never closed. A tag inside the answer is left as it is.
    """
    start = _find_end_of_prefilled_reasoning(output)
    while opening := _OPENING_TAG.match(output, start):
        closing_tag = _CLOSING_TAGS[opening[1]]
        closing_index = output.find(closing_tag, opening.end())
        if closing_index < 0:
            return ""
        start = closing_index + len(closing_tag)
    return output[start:]


def contains_closing_tag(text: str) -> bool:
    """Return whether `text` contains a tag that ends a reasoning block."""
    return any(tag in text for tag in _CLOSING_TAGS.values())


def _find_end_of_prefilled_reasoning(output: str) -> int:
    """Return the index after a `</think>` whose opening tag was in the chat template, or 0."""
    reasoning, tag, _ = output.partition("</think>")
    if not tag or "<think>" in reasoning:
        return 0
    is_literal = (
        reasoning.lstrip().startswith(("{", "[", '"', "```", "~~~"))
        or reasoning.endswith(("'", '"', "`"))
        or reasoning.count("```") % 2 == 1
    )
    return 0 if is_literal else len(reasoning) + len(tag)


@cache
def _create_markdown_parser() -> MarkdownIt:
    from markdown_it import MarkdownIt  # deferred, since most answers have no code fence

    # An HTML block, such as `<answer>`, would absorb a fence on its next line.
    return MarkdownIt("commonmark").disable(["html_block", "reference", "inline"])


def _reject_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def _is_json(text: str) -> bool:
    try:
        json.loads(text, parse_constant=_reject_constant)
    except ValueError, RecursionError:
        return False
    return True
