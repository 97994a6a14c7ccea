"""Receipts: proof of one job's history, verifiable with only the ledger's verifier key."""

from collections.abc import Iterable, Sequence
from typing import Literal

from ..authority.challenges import Approval
from ..authority.permits import GrantUse
from ..core.canonical import compute_fingerprint
from ..core.events import Event, FactStored, RecordedEvent, decode_event
from ..core.records import Record
from ..jobs import events as e
from ..jobs.state import Job
from ..jobs.stream import JOB
from ..jobs.views import to_display_money
from ..registry.state import (
    REGISTRY,
    ConsentGranted,
    ControlKeyAdded,
    HostEnrolled,
    KeyCreated,
    Registry,
    SigningKeyRegistered,
)
from .checkpoints import VerifierKey, verify_checkpoint
from .key_chain import list_trusted_keys
from .proofs import BadProof, ProvenEvent
from .receipt_summary import GrantAttribution, ReceiptSend, ReceiptSummary

REGISTRY_EVENTS = (ControlKeyAdded, HostEnrolled, KeyCreated, SigningKeyRegistered, ConsentGranted)


class Receipt(Record):
    """A job's events, with the facts, keys and consents that they reference."""

    format: Literal["placet-receipt/1"]
    job: e.JobId
    checkpoint: str
    entries: tuple[ProvenEvent, ...]


def collect_referenced_facts(history: Iterable[Event]) -> set[str]:
    decisions = (event for event in history if isinstance(event, e.RouteDecided))
    return {
        digest
        for decision in decisions
        for digest in (decision.route, decision.catalogue, decision.policy)
    }


def select_registry_events(
    history: Sequence[Event], registry: Sequence[RecordedEvent]
) -> list[RecordedEvent]:
    """Return the registry events that the receipt of a job with `history` must include."""
    permits = [event.permit for event in history if isinstance(event, e.PermitIssued)]
    consents = {use.consent for permit in permits for use in permit.grants}
    hosts = {event.submission.needs.host for event in history if isinstance(event, e.JobSubmitted)}
    keys = {event.approval.key for event in history if isinstance(event, e.ChallengeGranted)}
    for event in (recorded.event for recorded in registry):
        if isinstance(event, ConsentGranted) and event.consent.terms.id in consents:
            keys.add(event.consent.approval.key)

    def is_needed(event: Event) -> bool:
        match event:
            case ConsentGranted():
                return event.consent.terms.id in consents
            case HostEnrolled():
                return event.host.id in hosts
            case KeyCreated():
                return event.key.name in keys
            case SigningKeyRegistered():
                return event.key in keys
            case _:
                return isinstance(event, ControlKeyAdded)

    return [recorded for recorded in registry if is_needed(recorded.event)]


def verify_receipt(receipt: Receipt, key: VerifierKey) -> ReceiptSummary:
    """Verify `receipt` offline and return its summary, or raise `BadCheckpoint` or `BadProof`."""
    entries = sorted(receipt.entries, key=lambda entry: entry.index)
    try:
        history = [decode_event(entry.index, entry.event.encode()) for entry in entries]
    except ValueError, LookupError, TypeError:
        raise _build_error("one of its entries is not an event") from None

    # 1. The checkpoint is signed by the auditor's key, or by an endorsed successor.
    additions = [
        recorded.event for recorded in history if isinstance(recorded.event, ControlKeyAdded)
    ]
    checkpoint = verify_checkpoint(receipt.checkpoint, list_trusted_keys(key, additions)[-1:])

    # 2. Every event is in the checkpoint's tree.
    for entry in entries:
        if not entry.is_included_in(checkpoint):
            raise _build_error(f"event {entry.index} is not the one that the checkpoint covers")

    # 3. The job's events are contiguous from version 1, and no other job's events are included.
    job_events = [recorded for recorded in history if recorded.stream.startswith("job/")]
    expected = [(f"job/{receipt.job}", version) for version in range(1, len(job_events) + 1)]
    actual = [(recorded.stream, recorded.version) for recorded in job_events]
    if not job_events or actual != expected:
        raise _build_error(f"it does not contain the events of {receipt.job} without a gap")

    # 4. Every fact that a decision references is included.
    stored_facts = {
        compute_fingerprint(recorded.event.value)
        for recorded in history
        if isinstance(recorded.event, FactStored)
    }
    referenced_facts = collect_referenced_facts(recorded.event for recorded in job_events)
    if missing := referenced_facts - stored_facts:
        raise _build_error(f"it lacks the fact {min(missing)}")

    # 5. Each send has a manifest signed by its host, and grants signed by their approvers.
    reader = _ReceiptReader()
    for recorded in history:
        try:
            reader.process_event(recorded)
        except LookupError, TypeError:
            raise _build_error(
                f"event {recorded.index} depends on an event that is missing"
            ) from None
    return reader.build_summary(checkpoint.origin, checkpoint.size)


def _build_error(reason: str) -> BadProof:
    return BadProof("receipt-broken", f"This receipt proves nothing: {reason}.")


class _ReceiptReader:
    """Processes a receipt's events in ledger order, checking each against the keys valid then."""

    def __init__(self) -> None:
        self._registry = Registry()
        self._job: Job | None = None
        self._approvals: dict[str | None, Approval] = {}  # by challenge or consent
        self._sends: list[ReceiptSend] = []
        self._may_have_lost_events = False

    def process_event(self, recorded: RecordedEvent) -> None:
        event = recorded.event
        if isinstance(event, ConsentGranted):
            terms, approval = event.consent.terms, event.consent.approval
            self._verify_approval(terms.id, approval, terms.fingerprint)
        elif isinstance(event, REGISTRY_EVENTS):
            self._registry = REGISTRY.evolve(self._registry, event, recorded.at)
        elif recorded.stream.startswith("job/"):
            if self._job:
                self._process_job_event(self._job, recorded)
            self._job = JOB.evolve(self._job, event, recorded.at)

    def build_summary(self, origin: str, size: int) -> ReceiptSummary:
        if (job := self._job) is None:
            raise TypeError("the receipt has no job-submitted event")
        return ReceiptSummary(
            job=job.id,
            origin=origin,
            checkpoint_size=size,
            submitted_at=job.submitted_at,
            person=job.submitted.person,
            host=job.host,
            category=job.needs.category,
            sensitivity=job.needs.sensitivity,
            status=job.status,
            cost=to_display_money(job.spent, job.submitted.currency),
            departures=tuple(self._sends),
            ended=job.end_event is not None,
            doubted=self._may_have_lost_events,
        )

    def _process_job_event(self, job: Job, recorded: RecordedEvent) -> None:
        match event := recorded.event:
            case e.ManifestDeclared():
                host = self._registry.hosts[job.host]
                if not event.manifest.is_signed_by(host.public_key, event.signature):
                    raise _build_error(
                        f"{host.id} did not sign the manifest in event {recorded.index}"
                    )
            case e.ChallengeGranted():
                challenges = {
                    opened.challenge.id: opened.challenge for opened in job.open_challenges
                }
                self._verify_approval(
                    event.challenge, event.approval, challenges[event.challenge].fingerprint
                )
            case e.DispatchClaimed() if event.destination:
                self._sends.append(self._build_send(job, event, recorded))
            case e.NodeSettled() if job.claim and job.claim.destination:
                self._sends[-1] = self._sends[-1].replace(delivery=event.report.delivery)
            case e.OutcomeMarkedUnknown():
                self._may_have_lost_events = True
            case _:
                pass

    def _verify_approval(self, subject: str, approval: Approval, fingerprint: str) -> None:
        if approval.approves != fingerprint or not self._registry.is_authentic(approval):
            raise _build_error(f"it does not show that {approval.person} signed {subject}")
        self._approvals[subject] = approval

    def _build_send(
        self, job: Job, claim: e.DispatchClaimed, recorded: RecordedEvent
    ) -> ReceiptSend:
        node = job.manifest.nodes[claim.node] if job.manifest else None
        if not (node and node.body and job.permit and job.permit.grants):
            raise _build_error(f"the send in event {recorded.index} had no manifest or no grant")
        return ReceiptSend(
            at=recorded.at,
            destination=node.destination.name,
            url=node.destination.url,
            candidate=claim.candidate,
            parts={scope: part.size_bytes for scope, part in node.parts.items()},
            request_bytes=node.body.size_bytes,
            request_digest=node.body.digest,
            allowed_by=tuple(map(self._build_attribution, job.permit.grants)),
        )

    def _build_attribution(self, use: GrantUse) -> GrantAttribution:
        approval = self._approvals[use.consent or use.challenge]
        return GrantAttribution(
            kind=use.kind,
            person=approval.person,
            key=approval.key,
            signed_by=approval.signed_by,
            consent=use.consent,
        )
