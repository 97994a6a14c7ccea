"""Hard caps on spending, and the accounts that they are checked against."""

from collections.abc import Collection, Sequence
from datetime import date, datetime

from pydantic.json_schema import SkipJsonSchema

from ..core.money import Currency
from ..core.rational import Amount, Fraction
from ..core.records import Code, IdSet, PublicId, Record


class Period(Code):
    """A calendar day or month, in UTC."""

    DAY = "day"
    MONTH = "month"

    def format_label(self, day: date) -> str:
        return day.isoformat()[: 10 if self is Period.DAY else 7]


class Budget(Record):
    name: PublicId
    period: Period
    limit: Amount
    key: PublicId | None = None  # None caps all keys together
    # Keys that differ from `key` only in letter case, and share its account and its limit.
    # `resolve_budget_keys` sets it; a configuration file may not.
    key_aliases: SkipJsonSchema[IdSet | None] = None

    def format_account(self, currency: Currency, day: date) -> str:
        return _format_account(currency, self.period.format_label(day), self.key)


def _format_account(currency: str, period: str, key: str | None) -> str:
    return f"budget {currency} {period} {key or '*'}"


def compute_account_limits(
    budgets: Sequence[Budget], currency: str, key: str, day: date
) -> dict[str, Fraction | None]:
    """Return each account that `key` spends from, with its lowest limit.

    Accounts with no limit are included, so that a budget added mid-month counts earlier spending.
    """
    accounts: dict[str, Fraction | None] = {
        _format_account(currency, period.format_label(day), owner): None
        for period in Period
        for owner in (None, key)
    }
    for budget in budgets:
        if budget.key in (None, key) or key in (budget.key_aliases or ()):
            account = budget.format_account(currency, day)
            limit = accounts.get(account)
            accounts[account] = budget.limit if limit is None else min(limit, budget.limit)
    return accounts


def is_same_name(first: str, second: str) -> bool:
    return first.casefold() == second.casefold()


def resolve_budget_keys(
    budgets: Sequence[Budget], key_names: Collection[str], recorded_budgets: Sequence[Budget]
) -> tuple[Budget, ...]:
    """Bind each budget to all `key_names` that match its `key` in any letter case.

    Deciders and the verifier compare names exactly, so that recorded rules keep their meaning.
    A spelling in `recorded_budgets` is preferred, because its account has the spending so far.
    """
    recorded_names = {budget.key for budget in recorded_budgets}

    def resolve_budget(budget: Budget) -> Budget:
        matches = [name for name in key_names if budget.key and is_same_name(name, budget.key)]
        if not matches:
            return budget
        primary = min(matches, key=lambda name: (name not in recorded_names, name != budget.key))
        aliases = tuple(sorted(name for name in matches if name != primary))
        return budget.replace(key=primary, key_aliases=aliases or None)

    return tuple(map(resolve_budget, budgets))


SPENT_ACCOUNT_PREFIX = "spent"


def format_spent_account(currency: str, at: datetime, key: str, candidate: str) -> str:
    """Return the account that reports a settled cost. Ids have no spaces, so it can be split."""
    return f"{SPENT_ACCOUNT_PREFIX} {at.date()} {currency} {key} {candidate}"
