"""The numbered checks of a verification, and the records of its results."""

from enum import IntEnum
from typing import Any

from pydantic import computed_field

from ..core.records import Count, Record

MAX_FINDINGS = 20

# A parsed event, or part of one, whose structure has not been validated.
Json = dict[str, Any]

# The exceptions that accessing such data raises if its structure is wrong.
MALFORMED_DATA_ERRORS = (
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    ArithmeticError,
    RecursionError,
)


class VerificationCheck(IntEnum):
    PRESENT = 1
    CANONICAL = 2
    STREAM_ORDER = 3
    COMMAND_ONCE = 4
    FACTS = 5
    CHECKPOINT = 6
    KEY_CHAIN = 7
    SAVED_CHECKPOINTS = 8
    HOST_SIGNATURES = 9
    APPROVAL_SIGNATURES = 10
    CLAIMED = 11
    GRANTED = 12
    USED_ONCE = 13
    CONFINED = 14
    IN_FORCE = 15
    WITHIN_LIMITS = 16


class Violation(Exception):
    """Raised by a check that the current event fails."""

    def __init__(self, check: VerificationCheck, code: str, message: str) -> None:
        super().__init__(check, code, message)
        self.check = check
        self.code = code
        self.message = message

    def to_finding(self, index: int | None, through: int | None = None) -> AuditFinding:
        return AuditFinding(
            index=index, through=through, check=self.check, code=self.code, message=self.message
        )


class AuditFinding(Record):
    """A failed check at event `index`, or in the range from `index` to `through`.

    `index` is None if the failure concerns no particular event.
    """

    index: Count | None
    through: Count | None = None
    check: int
    code: str
    message: str

    @property
    def location(self) -> str:
        if self.index is None:
            return "The checkpoint"
        if self.through in (None, self.index):
            return f"Event {self.index}"
        return f"One of events {self.index} to {self.through}"


class Permission(Record):
    """One person's grant for a send."""

    kind: str
    person: str
    consent: str | None = None  # None if the person granted the job's own challenge
    signed_by: str

    def __str__(self) -> str:
        source = f"consent {self.consent}" if self.consent else "grant"
        label = ", signed by control" if self.signed_by == "control" else ""
        return f"{self.person} ({self.kind} {source}{label})"


class EgressTotal(Record):
    """The total of the sends with the same host, destination, sensitivity and approvers."""

    host: str
    destination: str
    url: str | None  # None for another host of the fleet
    sensitivity: str
    allowed_by: tuple[Permission, ...]
    sends: Count
    size_bytes: Count


class AuditWarning(Record):
    """An observation that fails no check, but that an auditor must know about."""

    index: Count
    code: str
    message: str


class Verification(Record):
    problems: tuple[AuditFinding, ...]  # the earliest first
    events: Count
    key: str
    checkpoint: str
    kept_checkpoints: Count
    signatures: Count
    approvals: Count
    approvals_signed_by_control: Count
    departures: tuple[EgressTotal, ...]
    remarks: tuple[AuditWarning, ...]

    @computed_field
    @property
    def passed(self) -> bool:
        return not self.problems

    @computed_field
    @property
    def first_bad_event(self) -> int | None:
        return self.problems[0].index if self.problems else None

    @computed_field
    @property
    def sends(self) -> int:
        return sum(total.sends for total in self.departures)
