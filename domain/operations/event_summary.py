"""One-line summaries of ledger events."""

from collections.abc import Mapping
from typing import Any, cast

# The fields to display for each event type, as dotted paths into its data.
_SUMMARY_FIELDS = {
    "access-confirmed": "keys hosts by",
    "access-suspended": "keys hosts",
    "admission-decided": "admission.finding.category admission.finding.verdict admission.exclusion",
    "authority-voided": "reason",
    "benchmark-planned": "plan.binding.setup.model plan.binding.suite.name",
    "challenge-denied": "challenge person",
    "challenge-granted": "challenge approval.person approval.signed_by",
    "challenge-opened": "challenge.kind challenge.rationale",
    "challenge-withdrawn": "challenge reason",
    "consent-granted": "consent.terms.id consent.approval.person",
    "consent-revoked": "consent by",
    "control-key-added": "public_key",
    "cost-corrected": "candidate previous_cost cost person",
    "dispatch-claimed": "candidate destination",
    "egress-switched": "stopped by",
    "fact-stored": "kind",
    "grant-revoked": "challenge person",
    "host-enrolled": "host.id",
    "host-revoked": "host by",
    "job-deferred": "reason until",
    "job-ended": "status reason",
    "job-held": "reason",
    "job-submitted": "submission.needs.category submission.needs.sensitivity person",
    "key-created": "key.name key.person key.roles by",
    "key-revoked": "key by",
    "limit-reached": "account",
    "node-settled": "report.outcome report.code cost",
    "outage-reported": "candidate outage.reason",
    "outcome-resolved": "cost person",
    "permit-issued": "permit.id reserved",
    "qualification-decided": "qualification.verdict",
    "qualification-ended": "status code",
    "qualification-requested": "request.model request.host",
    "qualification-withdrawn": "staleness",
    "restore-acknowledged": "breach",
    "route-decided": "placement.decision placement.reason",
    "route-voided": "reason",
    "signing-key-registered": "key public_key",
}


def format_event_summary(event_type: str, data: Mapping[str, Any]) -> str:
    values = (
        (path, _get_at_path(data, path)) for path in _SUMMARY_FIELDS.get(event_type, "").split()
    )
    return "  ".join(
        f"{path.rpartition('.')[2]}={value}" for path, value in values if value is not None
    )


def _get_at_path(value: object, path: str) -> object:
    for key in path.split("."):
        value = cast(dict[str, object], value).get(key) if isinstance(value, dict) else None
    return value
