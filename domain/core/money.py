"""Exact monetary amounts, rounded only for display."""

import math
from typing import Annotated, Self

from pydantic import StringConstraints

from .rational import Fraction, Rational
from .records import Record

Currency = Annotated[str, StringConstraints(pattern=r"^[A-Za-z]{3}$", to_upper=True)]


def format_amount(amount: Fraction, scale: int) -> str:
    """Format `amount` with `scale` decimal places, rounding up once."""
    units = math.ceil(amount * 10**scale)
    whole, decimals = divmod(abs(units), 10**scale)
    sign = "-" if units < 0 else ""
    return f"{sign}{whole}.{decimals:0{scale}}" if scale else f"{sign}{whole}"


def format_percent(probability: Fraction) -> str:
    return f"{format_amount(probability * 100, 2).rstrip('0').rstrip('.')}%"


class Money(Record):
    currency: Currency
    exact: Rational
    display: str

    @classmethod
    def from_amount(cls, amount: Fraction, currency: str, scale: int) -> Self:
        return cls(currency=currency, exact=amount, display=format_amount(amount, scale))

    def __str__(self) -> str:
        return f"{self.currency} {self.display}"
