"""Checks that the verifier defers, because they need disk storage or another CPU."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ..core.signatures import is_signed
from .findings import MAX_FINDINGS, AuditFinding, VerificationCheck, Violation

_SIGNATURE_CHECKS = {
    "approval": (
        VerificationCheck.APPROVAL_SIGNATURES,
        "The approver's key did not sign this approval.",
    ),
    "attestation": (VerificationCheck.HOST_SIGNATURES, "The host did not sign this attestation."),
    "manifest": (VerificationCheck.HOST_SIGNATURES, "The job's host did not sign this manifest."),
}
_EVIDENCE_CHECK = (VerificationCheck.HOST_SIGNATURES, "The run's host did not sign this evidence.")

# An event's index, then the arguments of `is_signed`.
DeferredSignature = tuple[int, str, str, str, str]
# `command <id>` or `stream <name> <version>`, and an event's index.
NameOccurrence = tuple[str, int]


class DeferredChecks(NamedTuple):
    """Queues that the verifier appends to, and that its caller may drain at any time."""

    signatures: list[DeferredSignature]
    unique_names: list[NameOccurrence]  # each may occur once
    required_names: list[NameOccurrence]  # each must be the name of an earlier event


def find_invalid_signatures(signatures: Iterable[DeferredSignature]) -> list[AuditFinding]:
    """Return findings for the first `MAX_FINDINGS` invalid signatures."""
    findings: list[AuditFinding] = []
    for index, public_key, purpose, fingerprint, signature in signatures:
        try:
            is_valid = is_signed(public_key, purpose, fingerprint, signature)
        except TypeError:
            is_valid = False
        if not is_valid and len(findings) < MAX_FINDINGS:
            check, message = _SIGNATURE_CHECKS.get(purpose, _EVIDENCE_CHECK)
            findings.append(Violation(check, "signature-invalid", message).to_finding(index))
    return findings


def find_name_violations(
    unique_names: list[NameOccurrence], required_names: list[NameOccurrence]
) -> Iterator[AuditFinding]:
    """Yield a finding for each repeated unique name and each missing required name.

    Both lists must be in ledger order, and include every occurrence of the names that they contain.
    """
    first_indices = dict(reversed(unique_names))
    if len(first_indices) < len(unique_names):
        yield from (
            _build_duplicate_finding(name, index)
            for name, index in unique_names
            if first_indices[name] < index
        )
    yield from (
        _build_missing_finding(name, index)
        for name, index in required_names
        if first_indices.get(name, index) >= index
    )


def _build_duplicate_finding(name: str, index: int) -> AuditFinding:
    kind, _, identifier = name.partition(" ")
    if kind == "command":
        message = f"The command {identifier} was recorded before."
        violation = Violation(VerificationCheck.COMMAND_ONCE, "command-repeated", message)
        return violation.to_finding(index)
    message = f"The stream {identifier.rpartition(' ')[0]} already has this event."
    return Violation(VerificationCheck.STREAM_ORDER, "version-repeated", message).to_finding(index)


def _build_missing_finding(name: str, index: int) -> AuditFinding:
    stream = name.partition(" ")[2].rpartition(" ")[0]
    if stream.startswith("fact/"):
        message = f"It names {stream}, which no earlier event stores."
        return Violation(VerificationCheck.FACTS, "fact-missing", message).to_finding(index)
    message = f"The event before it in {stream} is missing, or is not the job's end."
    return Violation(VerificationCheck.STREAM_ORDER, "version-skipped", message).to_finding(index)
