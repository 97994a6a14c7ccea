"""Deciders for operator commands: grant, deny, revoke, cancel, resolve and invalidate."""

from datetime import datetime

from ..authority.challenges import Approval, Challenge
from ..core.enums import Sensitivity
from ..core.events import Event
from ..errors import BadInput, Forbidden, WrongState
from ..registry.consent_deciders import authenticate_approval
from ..registry.state import Registry
from .commands import Cancel, Deny, Grant, Resolve, Revoke
from .events import (
    AuthorityVoided,
    CancelRequested,
    ChallengeDenied,
    ChallengeGranted,
    CostBasis,
    CostCorrected,
    GrantRevoked,
    JobEnded,
    OutcomeMarkedUnknown,
    OutcomeResolved,
    Status,
)
from .route_validity import DecisionContext
from .state import Job, OpenChallenge


def grant(job: Job, command: Grant, context: DecisionContext) -> list[Event]:
    challenge, existing_grant = get_open_challenge(job, command.challenge)
    if existing_grant:
        return []
    check_approval(challenge, command.approval, job.submitted.person, context.registry, context.at)
    expires_at = min(command.expires_at or challenge.expires_at, challenge.expires_at)
    return [
        ChallengeGranted(challenge=challenge.id, approval=command.approval, expires_at=expires_at)
    ]


def check_approval(
    challenge: Challenge, approval: Approval, submitter: str, registry: Registry, at: datetime
) -> None:
    authenticate_approval(registry, approval, challenge.fingerprint, challenge.id)
    if not registry.is_approval_effective(approval, submitter):
        raise Forbidden(
            "self-approval", "The policy forbids approving your own job. Ask another approver."
        )
    if at >= challenge.expires_at:
        raise WrongState("challenge-expired", f"{challenge.id} has expired.")


def deny(job: Job, command: Deny) -> list[Event]:
    if get_open_challenge(job, command.challenge).grant:
        raise WrongState(
            "challenge-granted",
            f"{command.challenge} was granted. Run `placet approvals revoke {command.challenge}`.",
        )
    return [
        ChallengeDenied(challenge=command.challenge, key=command.key, person=command.person),
        JobEnded(status=Status.DENIED, reason="approval-denied"),
    ]


def revoke(job: Job, command: Revoke, context: DecisionContext) -> list[Event]:
    """Revoke a grant, so that the job requests approval again.

    Raise `WrongState` if an off-device call has already been claimed.
    """
    if get_open_challenge(job, command.challenge).grant is None:
        raise WrongState("grant-missing", f"Nobody has granted {command.challenge}.")
    revoked = GrantRevoked(challenge=command.challenge, key=command.key, person=command.person)
    if job.permit is None:
        return [revoked]
    if job.claim and job.claim.destination:
        raise WrongState(
            "grant-used",
            f"The content has already left. Run `placet jobs cancel {job.id}` to stop the rest.",
        )
    return [revoked, AuthorityVoided(reason="grant-revoked")]


def get_open_challenge(job: Job, challenge_id: str) -> OpenChallenge:
    for open_challenge in job.open_challenges:
        if open_challenge.challenge.id == challenge_id:
            return open_challenge
    pending_ids = ", ".join(pending.id for pending in job.pending_challenges)
    hint = f"It was superseded; see {pending_ids}." if pending_ids else f"The job is {job.status}."
    raise WrongState("challenge-closed", f"{challenge_id} is not open. {hint}")


def cancel(job: Job, command: Cancel) -> list[Event]:
    """Cancel `job`. A call in flight is settled first, so that its cost is recorded."""
    if job.end_event or job.cancelling or job.has_succeeded:
        return []
    requested = CancelRequested(key=command.key)
    return [requested] if job.claim else [requested, JobEnded(status=Status.CANCELLED)]


def resolve(job: Job, command: Resolve) -> list[Event]:
    if not job.is_outcome_unknown:
        return [_correct_cost(job, command)]
    cost = job.charge.cost if command.cost is None else command.cost
    resolved = OutcomeResolved(cost=cost, key=command.key, person=command.person)
    if command.retry:
        return [resolved]
    return [resolved, JobEnded(status=Status.FAILED, reason=job.last_error_code)]


def _correct_cost(job: Job, command: Resolve) -> CostCorrected:
    estimated_attempts = [
        number
        for number, attempt in enumerate(job.attempts, 1)
        if attempt.settled.basis is not CostBasis.EXACT
    ]
    if not (job.end_event and estimated_attempts) or command.retry:
        raise WrongState("outcome-known", f"{job.id} is {job.status}, so nothing needs resolving.")
    if command.cost is None:
        raise WrongState(
            "outcome-known",
            f"{job.id} is {job.status}. To correct its estimated cost, pass --cost.",
        )
    number = command.attempt or (estimated_attempts[0] if len(estimated_attempts) == 1 else None)
    if number is None or number not in estimated_attempts:
        raise BadInput(
            "attempt-invalid",
            f"Pass --attempt with the number of a call of {job.id} whose cost is an estimate: "
            f"{', '.join(map(str, estimated_attempts))}.",
        )
    attempt = job.attempts[number - 1]
    return CostCorrected(
        attempt=number - 1,
        candidate=attempt.settled.candidate,
        claimed_at=attempt.claimed_at,
        currency=job.submitted.currency,
        previous_cost=attempt.settled.cost,
        cost=command.cost,
        key=command.key,
        person=command.person,
    )


def invalidate(job: Job, context: DecisionContext) -> list[Event]:
    """Void an open job's authority after a restore.

    If the job may have been sent off the device since the backup, mark its outcome as unknown.
    """
    if job.end_event or job.is_outcome_unknown or job.has_succeeded:
        return []
    if job.route is None:
        return [] if job.needs.sensitivity is Sensitivity.CLASSIFIED else [OutcomeMarkedUnknown()]
    egress_candidates = [
        node.listing.candidate.id for node in context.plan.nodes if node.off_device
    ]
    if egress_candidates:
        return [
            OutcomeMarkedUnknown(
                candidate=job.claim.candidate if job.claim else egress_candidates[0]
            )
        ]
    return [AuthorityVoided(reason="ledger-restored")] if job.permit else []
