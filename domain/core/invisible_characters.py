"""Characters that can hide or reorder text in front of an approver."""

import regex

# Ignorable code points (joiners, variation selectors, tags, fillers), category C (control, format,
# surrogate, private-use, unassigned) and category Z (separators). The blank Braille pattern has
# no property that sets it apart. A space, a tab and a line ending are ordinary layout.
_INVISIBLE_RUN = regex.compile(
    r"((?:(?![ \t\n]|\r\n)[\p{Default_Ignorable_Code_Point}\p{C}\p{Z}\N{BRAILLE PATTERN BLANK}])+)"
)


def split_invisible_runs(text: str) -> list[str]:
    """Split `text` so that each odd index holds a run of invisible characters, escaped."""
    pieces: list[str] = _INVISIBLE_RUN.split(text)
    pieces[1::2] = [ascii(run)[1:-1] for run in pieces[1::2]]
    return pieces
