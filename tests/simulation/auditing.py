"""Runs the product's auditor on a simulated ledger."""

from simulation.checkers import Violation

from support.audits import replay_leaves, verify_leaves

# The simulation invents these with no benchmark or job behind them, so replay rejects them.
_INVENTED_DECISIONS = {"admission-decided", "calibration-updated"}


def audit_ledger(evidence):
    """Return a violation for each error that verification or replay reports."""
    findings = list(verify_leaves(evidence.leaves).problems)
    findings += (
        difference
        for difference in replay_leaves(evidence.leaves).differences
        if difference.type not in _INVENTED_DECISIONS
    )
    return [Violation("audit", repr(finding)) for finding in findings]
