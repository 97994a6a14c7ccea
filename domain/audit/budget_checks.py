"""The verifier's independent accounts: the amount spent or reserved per budget and consent."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from ..core.money import format_amount
from ..core.rational import ZERO, Fraction
from ..routing.explanation import MIN_DISPLAY_SCALE
from .findings import AuditWarning, Json, VerificationCheck, Violation
from .verifier_registry import BudgetLimit, SignedConsent

MAX_OVERRUNS = 20
MAX_CACHED_PAYERS = 1024

# The currency, the day and the API key.
Payer = tuple[str, str, str]


def parse_event_amount(text: str) -> Fraction:
    """Parse an amount in the canonical form of events, faster than `parse_rational` does."""
    numerator, _, denominator = text.partition("/")
    if "-" in text:
        raise ValueError("an amount must not be negative")
    return Fraction(int(numerator), int(denominator or 1))


@dataclass(slots=True)
class Account:
    balance: Fraction = ZERO


class _AccountSet(NamedTuple):
    """The accounts that a reservation is posted to, and the limits of those that have one."""

    accounts: tuple[Account, ...] = ()
    limits: tuple[tuple[str, Account, Fraction], ...] = ()


_EMPTY_ACCOUNT_SET = _AccountSet()


@dataclass(slots=True)
class JobBalance:
    """One job's spending and reservation. Both are posted to each account in `account_set`."""

    spent: Fraction = ZERO
    reserved: Fraction = ZERO
    last_cost: Fraction = ZERO
    account_set: _AccountSet = _EMPTY_ACCOUNT_SET

    def release(self) -> None:
        if self.reserved:
            self.post(-self.reserved)
            self.reserved = ZERO

    def charge_reservation(self) -> None:
        """Count the whole reservation as spent."""
        self.spent += self.reserved
        self.last_cost, self.reserved = self.reserved, ZERO

    def post(self, amount: Fraction) -> None:
        for account in self.account_set.accounts:
            account.balance += amount


class VerifierAccounts:
    def __init__(self) -> None:
        self._accounts: dict[tuple[str | None, ...], Account] = {}
        self._budgets: list[BudgetLimit] = []
        # A cache, valid for `_budgets`.
        self._account_sets: dict[tuple[object, ...], _AccountSet] = {}
        self.overruns: list[AuditWarning] = []

    def reserve(
        self,
        job_balance: JobBalance,
        amount: Fraction,
        payer: Payer,
        budgets: list[BudgetLimit],
        consents: list[SignedConsent],
    ) -> None:
        if budgets is not self._budgets or len(self._account_sets) >= MAX_CACHED_PAYERS:
            self._budgets, self._account_sets = budgets, {}
        key = (payer, *consents)
        if (account_set := self._account_sets.get(key)) is None:
            account_set = self._account_sets[key] = self._build_account_set(payer, consents)
        job_balance.release()
        job_balance.reserved, job_balance.account_set = amount, account_set
        job_balance.post(amount)

        # 16. The job's worst case fits in every budget, and in each consent's two limits.
        for name, account, limit in account_set.limits:
            if account.balance > limit:
                raise _build_violation(
                    f"{name} reaches {_describe_excess(account.balance, limit)}."
                )
        for consent in consents:
            if consent.max_per_job is not None and job_balance.spent + amount > consent.max_per_job:
                raise _build_violation(
                    f"The job may cost more than {consent.terms['id']} allows per job."
                )

    def settle(self, index: int, job_balance: JobBalance, cost: Fraction) -> None:
        job_balance.last_cost = cost
        if not cost:
            return
        # 16. Every cost is posted to the accounts of a reservation.
        if not job_balance.account_set.accounts:
            raise _build_violation("It has a cost, and nothing was reserved for it.")
        job_balance.spent += cost
        if cost <= job_balance.reserved:
            job_balance.reserved -= cost
        else:
            excess, job_balance.reserved = cost - job_balance.reserved, ZERO
            self._charge(index, job_balance, excess)

    def correct_cost(self, index: int, job_balance: JobBalance, cost: Fraction) -> None:
        """Replace the latest cost with an operator's correction."""
        delta = cost - job_balance.last_cost
        job_balance.spent, job_balance.last_cost = job_balance.spent + delta, cost
        self._charge(index, job_balance, delta)

    def add_carried_costs(self, costs: Iterable[Json]) -> None:
        """Count the spending that a restore carried over from the replaced ledger."""
        for cost in costs:
            payer = cost["currency"], cost["day"], cost["key"]
            for account in self._build_account_set(payer, []).accounts:
                account.balance += parse_event_amount(cost["amount"])

    def _charge(self, index: int, job_balance: JobBalance, amount: Fraction) -> None:
        """Post `amount`. An overrun is only a warning: a provider's bill is not a decision."""
        job_balance.post(amount)
        for name, account, limit in job_balance.account_set.limits:
            if amount > 0 and account.balance > limit and len(self.overruns) < MAX_OVERRUNS:
                message = (
                    f"A call cost more than was reserved for it, and took {name} "
                    f"to {_describe_excess(account.balance, limit)}."
                )
                self.overruns.append(AuditWarning(index=index, code="overrun", message=message))

    def _build_account_set(self, payer: Payer, consents: list[SignedConsent]) -> _AccountSet:
        currency, day, key = payer
        labels = {"day": day, "month": day[:-3]}
        periods = {
            (period, owner): self._get_account(currency, label, owner)
            for period, label in labels.items()
            for owner in (None, key)
        }
        for budget in self._budgets:
            if key in budget.key_aliases:
                account = self._get_account(currency, labels[budget.period], budget.key)
                periods[budget.period, budget.key] = account
        accounts = list(periods.values())
        limits = [
            (budget.name, periods[budget.period, budget.key], budget.amount)
            for budget in self._budgets
            if (budget.period, budget.key) in periods
        ]
        for consent in dict.fromkeys(consents):  # one consent may provide several kinds of grant
            account = self._get_account("consent", consent.terms["id"])
            accounts.append(account)
            if consent.max_total is not None:
                limits.append((consent.terms["id"], account, consent.max_total))
        return _AccountSet(tuple(accounts), tuple(limits))

    def _get_account(self, *name: str | None) -> Account:
        return self._accounts.get(name) or self._accounts.setdefault(name, Account())


def _describe_excess(balance: Fraction, limit: Fraction) -> str:
    balance_text = format_amount(balance, MIN_DISPLAY_SCALE)
    return f"{balance_text}, over its limit of {format_amount(limit, MIN_DISPLAY_SCALE)}"


def _build_violation(message: str) -> Violation:
    return Violation(VerificationCheck.WITHIN_LIMITS, "limit-exceeded", message)
