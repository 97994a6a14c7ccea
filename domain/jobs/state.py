"""The state of a job, folded from its events, and the function that selects its next step."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple, Self

from ..authority.challenges import Challenge
from ..authority.manifest import Manifest
from ..authority.permits import Permit, ReservationAccount
from ..core.enums import Outcome
from ..core.rational import ZERO, Fraction
from ..core.records import Code
from ..routing.job_requirements import JobRequirements
from .events import (
    ChallengeGranted,
    DispatchClaimed,
    JobDeferred,
    JobEnded,
    JobSubmitted,
    NodeSettled,
    RouteDecided,
    Status,
    Submission,
)

# A process holds a job's lease for this long after each event. When the lease expires, a workflow
# resumes the job.
LEASE = timedelta(seconds=10)


class Step(Code):
    ROUTE = "route"
    DECLARE = "declare"
    AUTHORIZE = "authorize"
    WAIT = "wait"
    BACKOFF = "backoff"
    DISPATCH = "dispatch"
    REPLAN = "replan"
    FINISH = "finish"
    DONE = "done"


class OpenChallenge(NamedTuple):
    challenge: Challenge
    grant: ChallengeGranted | None = None


class Attempt(NamedTuple):
    claim: DispatchClaimed
    claimed_at: datetime
    settled: NodeSettled
    reservation_accounts: tuple[ReservationAccount, ...] = ()  # where its cost was posted


class SkippedCandidate(NamedTuple):
    """A candidate in an outage, excluded from the job's routes until the next deferral."""

    retry_at: datetime
    candidate: str
    reason: str


class Charge(NamedTuple):
    cost: Fraction = ZERO
    candidate: str | None = None
    at: datetime | None = None


_NO_CHARGE = Charge()


@dataclass(frozen=True)
class Job:
    submitted: JobSubmitted
    submitted_at: datetime
    updated_at: datetime

    # The route, and the current node in its plan.
    route_decision: RouteDecided | None = None  # the latest, kept after it is voided
    route: str | None = None
    route_count: int = 0
    replan_count: int = 0
    node: str | None = None
    exhausted: tuple[str, ...] = ()
    last_error_code: str | None = None  # the code of the latest failure

    # Provider outages.
    skipped: tuple[SkippedCandidate, ...] = ()
    deferral: JobDeferred | None = None
    outage_time: timedelta = timedelta()  # spent in deferrals, and in the calls that caused them

    # Authority.
    manifest: Manifest | None = None
    # Challenges that the permit consumed remain here, so that their grants can be revoked.
    open_challenges: tuple[OpenChallenge, ...] = ()
    challenge_count: int = 0
    exhausted_accounts: tuple[str, ...] = ()
    permit: Permit | None = None
    permit_count: int = 0
    permit_spent: bool = False
    suspension_reason: str | None = None

    # Money.
    reservation_accounts: tuple[ReservationAccount, ...] = ()
    worst_cases: Mapping[str, Fraction] = field(default_factory=dict[str, Fraction])
    reserved: Fraction = ZERO
    spent: Fraction = ZERO
    spent_before_route: Fraction = ZERO
    charge: Charge = _NO_CHARGE  # the latest, which an operator corrects if its outcome is unknown

    # Dispatch.
    claim: DispatchClaimed | None = None  # claimed and not yet settled
    claimed_at: datetime | None = None
    attempts: tuple[Attempt, ...] = ()
    output_attempt_index: int | None = None  # the attempt that produced the current output
    concluded: bool = False  # the output is final, or part of it was streamed to the caller
    is_outcome_unknown: bool = False
    cancelling: bool = False
    end_event: JobEnded | None = None
    erased: bool = False

    def replace(self, **changes: object) -> Self:
        """Return a modified copy. Every event needs one; `dataclasses.replace` is 10x slower."""
        copy = object.__new__(type(self))
        fields = self.__dict__ | changes
        if len(fields) != len(self.__dict__):
            raise TypeError(f"Job has no field {min(changes.keys() - self.__dict__.keys())}")
        object.__setattr__(copy, "__dict__", fields)
        return copy

    @property
    def submission(self) -> Submission:
        return self.submitted.submission

    @property
    def id(self) -> str:
        return self.submitted.submission.id

    @property
    def host(self) -> str:
        return self.submitted.submission.needs.host

    @property
    def needs(self) -> JobRequirements:
        """The requirements for the next route, which exclude exhausted and skipped candidates."""
        requirements = self.submitted.submission.needs
        if not (self.exhausted or self.skipped):
            return requirements
        excluded = {*self.exhausted, *(skipped.candidate for skipped in self.skipped)}
        return requirements.replace(exhausted=tuple(sorted(excluded)))

    @property
    def pending_challenges(self) -> list[Challenge]:
        return [
            open_challenge.challenge
            for open_challenge in self.open_challenges
            if open_challenge.grant is None
        ]

    @property
    def has_grant(self) -> bool:
        """Whether a person has approved the current route."""
        return any(open_challenge.grant for open_challenge in self.open_challenges)

    @property
    def needs_caller(self) -> bool:
        """Whether the job may leave the device only while its caller is connected."""
        return self.submission.synchronous is not None and not self.has_grant

    @property
    def needs_caller_for_next_node(self) -> bool:
        is_off_device = (
            self.route_decision is not None and self.node in self.route_decision.off_device
        )
        return is_off_device and self.needs_caller

    @property
    def has_succeeded(self) -> bool:
        return self.concluded and self.attempts[-1].settled.report.outcome is Outcome.SUCCESS

    @property
    def claims(self) -> list[DispatchClaimed]:
        settled = [attempt.claim for attempt in self.attempts]
        return [*settled, self.claim] if self.claim else settled

    @property
    def left_device(self) -> bool:
        return any(claim.destination for claim in self.claims)

    @property
    def status(self) -> Status:
        if self.end_event:
            return self.end_event.status
        if self.is_outcome_unknown:
            return Status.OUTCOME_UNKNOWN
        return Status.AWAITING_APPROVAL if get_next_step(self) is Step.WAIT else Status.RUNNING

    @property
    def reason(self) -> str | None:
        if self.end_event:
            return self.end_event.reason
        if self.is_outcome_unknown:
            return self.last_error_code
        return self.deferral.reason if self.deferral else self.suspension_reason

    @property
    def due_at(self) -> datetime | None:
        """When the job must be processed even without a signal."""
        step = get_next_step(self)
        if step is Step.WAIT:
            return min(
                (challenge.expires_at for challenge in self.pending_challenges), default=None
            )
        if step is Step.BACKOFF and self.deferral:
            return self.deferral.until + LEASE
        return None if step is Step.DONE else self.updated_at + LEASE


def get_next_step(job: Job) -> Step:
    """Return the next step of `job`. Both the workflow and the in-process runner follow this."""
    if job.end_event:
        return Step.DONE
    if job.claim:
        return Step.DISPATCH  # to complete the call or, after a crash, settle it without sending
    if job.is_outcome_unknown:
        return Step.WAIT
    if job.concluded or job.cancelling:
        return Step.FINISH
    if job.deferral:
        return Step.BACKOFF
    if job.route is None or job.route_decision is None:
        return Step.ROUTE
    if job.node is None:
        return Step.REPLAN
    if job.suspension_reason:
        return Step.WAIT  # precedes DECLARE, which would only be suspended again
    is_off_device = job.node in job.route_decision.off_device
    if job.route_decision.off_device and (
        job.manifest is None or (is_off_device and job.manifest.nodes[job.node].body is None)
    ):
        return Step.DECLARE
    if job.pending_challenges:
        return Step.WAIT
    if job.permit is None or (is_off_device and job.permit_spent):
        return Step.AUTHORIZE
    return Step.DISPATCH
