"""Parsing and formatting of durations: `90s`, `15m`, `1h30m`, `30d`, `6mo`, `1y`."""

import re
from datetime import timedelta
from typing import Annotated

from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

MILLISECOND = timedelta(milliseconds=1)
MAX_DURATION = timedelta(days=36_500)
FOREVER = timedelta.max  # for comparisons only: adding it to a datetime overflows

_DAY_S = 86_400
_SECONDS_PER_UNIT = {
    "y": 365 * _DAY_S,
    "mo": 30 * _DAY_S,
    "w": 7 * _DAY_S,
    "d": _DAY_S,
    "h": 3_600,
    "m": 60,
    "s": 1,
}
_UNIT = (
    r"y(?:ears?|rs?)?|mo(?:nth)?s?|w(?:eeks?)?|d(?:ays?)?"
    r"|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?"
)
_COMPONENT = re.compile(rf"([0-9]{{1,10}}) *({_UNIT}) *", re.IGNORECASE | re.ASCII)
_DURATION = re.compile(f"(?:{_COMPONENT.pattern}){{1,7}}", _COMPONENT.flags)
_SYNTAX_ERROR = "write a duration with its unit, such as 90s, 15m, 1h30m, 7d, 6mo or 1y"


def parse_duration(value: object) -> timedelta:
    """Parse `value`. A month is 30 days and a year 365. The unit `M` is rejected as ambiguous."""
    return _parse(value, _SYNTAX_ERROR)


def parse_retention(value: object) -> timedelta:
    """Parse a duration, or the word `forever` as `FOREVER`."""
    if value == FOREVER or str(value).strip().lower() == "forever":
        return FOREVER
    return _parse(value, f"{_SYNTAX_ERROR}, or write forever")


def _parse(value: object, syntax_error: str) -> timedelta:
    if not isinstance(value, timedelta):
        text = str(value).strip()
        if not _DURATION.fullmatch(text):
            raise ValueError(syntax_error)
        seconds = sum(_count_seconds(int(count), unit) for count, unit in _COMPONENT.findall(text))
        value = timedelta(seconds=min(seconds, MAX_DURATION.total_seconds() + 1))
    if not timedelta(seconds=1) <= value <= MAX_DURATION:
        raise ValueError("a duration must be between 1s and 36500d")
    return value


def _count_seconds(count: int, unit: str) -> int:
    if unit == "M":
        raise ValueError(
            f"{count}M is ambiguous: write {count}mo for months or {count}m for minutes"
        )
    unit = unit.lower()
    return count * _SECONDS_PER_UNIT["mo" if unit.startswith("mo") else unit[0]]


def format_duration(duration: timedelta) -> str:
    """Format `duration` in days at most, because stored events are fingerprinted in that form."""
    if duration == FOREVER:
        return "forever"
    seconds = int(duration.total_seconds())
    unit = next(unit for unit in "dhms" if seconds % _SECONDS_PER_UNIT[unit] == 0)
    return f"{seconds // _SECONDS_PER_UNIT[unit]}{unit}"


Duration = Annotated[
    timedelta,
    PlainValidator(parse_duration),
    PlainSerializer(format_duration, return_type=str, when_used="json"),
    WithJsonSchema({"type": "string", "examples": ["90s", "1h30m", "7d"]}),
]
Retention = Annotated[
    timedelta,
    PlainValidator(parse_retention),
    PlainSerializer(format_duration, return_type=str, when_used="json"),
    WithJsonSchema({"type": "string", "examples": ["7d", "6mo", "1y", "forever"]}),
]
