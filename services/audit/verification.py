"""Runs every verification check over a ledger. Blocking."""

from collections.abc import Sequence
from contextlib import closing

from ...adapters.audit.signatures import SignatureChecker
from ...adapters.audit.sources import LedgerSource
from ...adapters.audit.temporary_store import open_temporary_store
from ...domain.audit.checkpoint_checks import CheckpointChecks, CheckpointEvidence
from ...domain.audit.egress_summary import EgressTotals
from ...domain.audit.findings import MAX_FINDINGS, AuditFinding, Verification
from ...domain.audit.verifier import Verifier
from ...domain.transparency.checkpoints import VerifierKey
from .uniqueness_checks import UniquenessChecker


def verify_ledger_source(
    source: LedgerSource,
    key: VerifierKey,
    saved_checkpoints: Sequence[CheckpointEvidence] = (),
    egress_totals: EgressTotals | None = None,
) -> Verification:
    egress_totals = egress_totals or EgressTotals()
    saved_checkpoints = [*source.saved_checkpoints, *saved_checkpoints]
    verifier = Verifier(egress_totals)
    checks = CheckpointChecks(source.checkpoint, saved_checkpoints)
    deferred, registry = verifier.deferred, verifier.registry
    with open_temporary_store() as store, closing(SignatureChecker()) as signatures:
        names = UniquenessChecker(store)
        for page in source.iter_pages():
            verifier.verify_leaves(page)
            checks.add_leaves(page)
            signatures.add_signatures(deferred.signatures)
            names.add_names(deferred.unique_names, deferred.required_names)
            for queue in deferred:
                queue.clear()
        findings = [*verifier.findings, *names.find_violations(), *signatures.collect_violations()]
    unsigned, warnings = checks.check_signatures(key, registry.control_keys)
    findings += [*source.reported_violations, *checks.check_trees(source.iter_leaves), *unsigned]
    warnings += [*verifier.restore_warnings, *verifier.job_checks.accounts.overruns]
    return Verification(
        problems=tuple(sorted(findings, key=_get_sort_key)[:MAX_FINDINGS]),
        events=verifier.event_count,
        key=str(key),
        checkpoint=source.checkpoint.note,
        kept_checkpoints=len(saved_checkpoints),
        signatures=signatures.signature_count,
        approvals=registry.approval_count,
        approvals_signed_by_control=registry.control_signed_approval_count,
        departures=egress_totals.list_totals(),
        remarks=tuple(sorted(warnings, key=lambda warning: warning.index)),
    )


def _get_sort_key(finding: AuditFinding) -> tuple[bool, int]:
    """Order findings by their last index, so a single event precedes a range that contains it."""
    return finding.index is None, finding.through or finding.index or 0
