"""Exact rational numbers, which keep floats out of decisions and events."""

import fractions
import re
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated

from pydantic import AfterValidator, PlainSerializer, PlainValidator, WithJsonSchema

if TYPE_CHECKING:
    from fractions import Fraction
else:
    from quicktions import Fraction

__all__ = ["ONE", "ZERO", "Amount", "Fraction", "Ratio", "Rational", "parse_rational"]

ZERO = Fraction(0)
ONE = Fraction(1)

MAX_NUMBER_CHARACTERS = 400
MAX_EXPONENT = 100

_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_NUMBER = re.compile(
    rf"[+-]?(?:{_DIGITS}/{_DIGITS}"
    rf"|(?:{_DIGITS}(?:\.[0-9]*)?|\.[0-9]+)(?:[eE](?P<exponent>[+-]?[0-9]+))?)"
)


def parse_rational(value: object) -> Fraction:
    """Parse `value` exactly as written: `0.1` is 1/10. Fractions such as `1/3` are accepted."""
    if isinstance(value, str):
        return _parse_text(str(value))
    if isinstance(value, Fraction):
        return value
    if isinstance(value, fractions.Fraction | Decimal):  # pyright: ignore[reportUnnecessaryIsInstance]
        return _parse_text(str(value))
    if isinstance(value, int | float) and not isinstance(value, bool):
        return _parse_text(repr(value))
    raise ValueError("must be a number such as 12, 0.25 or 1/3")


@lru_cache(maxsize=4096)
def _parse_text(text: str) -> Fraction:
    if len(text) > MAX_NUMBER_CHARACTERS:
        raise ValueError(f"a number has at most {MAX_NUMBER_CHARACTERS} characters")
    match = _NUMBER.fullmatch(re.sub(r" */ *", "/", text.strip()))
    if match is None:
        if "," in text:
            raise ValueError("a comma in a number is ambiguous; write 1500 or 1.5")
        raise ValueError("must be a number such as 12, 0.25 or 1/3")
    if abs(int(match["exponent"] or 0)) > MAX_EXPONENT:
        raise ValueError(f"an exponent must be between -{MAX_EXPONENT} and {MAX_EXPONENT}")
    try:
        # Never pass text to quicktions: on one character, its parser overwrites CPython's b"\0".
        return Fraction(*fractions.Fraction(match[0].replace("_", "")).as_integer_ratio())
    except ZeroDivisionError:
        raise ValueError("a fraction cannot have 0 as its denominator") from None


def _parse_amount(value: object) -> Fraction:
    amount = value if type(value) is Fraction else parse_rational(value)
    if amount < 0:
        raise ValueError("must not be negative")
    return amount


def _validate_ratio(value: Fraction) -> Fraction:
    if value > 1:
        raise ValueError("must lie between 0 and 1; write 75% as 0.75 or 3/4")
    return value


_STRING_SERIALIZER = PlainSerializer(str, return_type=str, when_used="json")
_JSON_SCHEMA = WithJsonSchema({"type": ["string", "number"], "examples": ["0.25", "1/3"]})

Rational = Annotated[Fraction, PlainValidator(parse_rational), _STRING_SERIALIZER, _JSON_SCHEMA]
Amount = Annotated[Fraction, PlainValidator(_parse_amount), _STRING_SERIALIZER, _JSON_SCHEMA]
Ratio = Annotated[Amount, AfterValidator(_validate_ratio)]
