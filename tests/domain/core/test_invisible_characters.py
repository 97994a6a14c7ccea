import sys
import unicodedata

import pytest

from placet.cli.output import escape_invisible
from placet.domain.core.invisible_characters import split_invisible_runs


@pytest.mark.parametrize(
    "character", "\u200c\u200d\u200f\xad\ufe0f\U000e0100\u034f\u3164\u200a\u2028\u2800\ue000\r"
)
def test_an_invisible_character_between_letters_is_escaped(character):
    escaped = character.encode("unicode_escape").decode()
    assert split_invisible_runs(f"a{character}b") == ["a", escaped, "b"]
    assert escape_invisible(f"a{character}b") == f"a{escaped}b"


def test_every_format_character_is_escaped():
    characters = map(chr, range(sys.maxunicode + 1))
    text = "".join(character for character in characters if unicodedata.category(character) == "Cf")
    assert escape_invisible(text).isascii()


def test_visible_text_and_layout_are_unchanged():
    text = "Zoe\u0308 日本語 سلام 🙂\tend\r\n\n"
    assert split_invisible_runs(text) == [text]
