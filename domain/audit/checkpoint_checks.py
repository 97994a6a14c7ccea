"""Checks 6 to 8: the events match the current checkpoint and every saved checkpoint."""

from base64 import b64encode
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from ..registry.state import ControlKeyAdded
from ..transparency.checkpoints import (
    BadCheckpoint,
    Checkpoint,
    VerifierKey,
    parse_unverified_checkpoint,
    verify_checkpoint,
)
from ..transparency.key_chain import is_endorsed, list_ledger_keys, list_trusted_keys
from ..transparency.merkle import EMPTY_ROOT, Frontier, compute_root, hash_leaf
from .findings import AuditFinding, AuditWarning, VerificationCheck, Violation


class CheckpointEvidence(NamedTuple):
    """A checkpoint and, if they were saved too, its leaf hashes, which locate any change."""

    name: str
    note: str
    read_leaf_hashes: Callable[[], Iterable[bytes]] = tuple


class CheckpointChecks:
    """Checkpoint verification. Add every leaf in order, then call the `check_` methods."""

    def __init__(self, current: CheckpointEvidence, saved: Sequence[CheckpointEvidence]) -> None:
        self._current, self._saved = current, saved
        self._checkpoints: list[tuple[Checkpoint, CheckpointEvidence]] = []
        for evidence in (current, *saved):
            with suppress(BadCheckpoint):  # `check_signatures` reports it
                self._checkpoints.append((parse_unverified_checkpoint(evidence.note), evidence))
        self._checkpoints.sort(key=lambda pair: pair[0].size)
        self._sizes = sorted(
            {checkpoint.size for checkpoint, _ in self._checkpoints} - {0}, reverse=True
        )
        self._roots = {0: EMPTY_ROOT}
        self._tree = Frontier()

    def add_leaves(self, leaves: Sequence[bytes]) -> None:
        tree = self._tree
        while self._sizes and (leaf_count := self._sizes[-1] - tree.size) <= len(leaves):
            tree.extend(leaves[:leaf_count])
            self._roots[self._sizes.pop()], leaves = tree.root, leaves[leaf_count:]
        tree.extend(leaves)

    def check_signatures(
        self, trust_anchor: VerifierKey, keys: Sequence[tuple[int, ControlKeyAdded]]
    ) -> tuple[list[AuditFinding], list[AuditWarning]]:
        findings, warnings = _check_key_chain(trust_anchor, keys)
        additions = [addition for _, addition in keys]
        trusted = list_trusted_keys(trust_anchor, additions)
        # 6. The checkpoint is signed by the latest key in the chain from the auditor's key.
        findings += _check_signature(VerificationCheck.CHECKPOINT, self._current, trusted[-1:])
        # 8. A saved checkpoint may predate the auditor's key. `check_trees` then authenticates it.
        for evidence in self._saved:
            all_keys = [*trusted, *list_ledger_keys(trust_anchor.name, additions)]
            findings += _check_signature(VerificationCheck.SAVED_CHECKPOINTS, evidence, all_keys)
        return findings, warnings

    def check_trees(self, read_leaves: Callable[[], Iterable[bytes]]) -> list[AuditFinding]:
        # 6. The checkpoint covers every event.
        findings = [
            Violation(
                VerificationCheck.CHECKPOINT, "unsigned", "The checkpoint ends before it."
            ).to_finding(checkpoint.size)
            for checkpoint, evidence in self._checkpoints
            if evidence is self._current and checkpoint.size < self._tree.size
        ]
        # 6 and 8. The ledger starts with exactly the events of each checkpoint.
        mismatched = [
            (checkpoint, evidence)
            for checkpoint, evidence in self._checkpoints
            if self._roots.get(checkpoint.size) != checkpoint.root
        ]
        if not mismatched:
            return findings
        for checkpoint, evidence in mismatched:
            if compute_root(evidence.read_leaf_hashes()) == checkpoint.root:
                index = _find_first_mismatch(evidence.read_leaf_hashes(), read_leaves())
                return [*findings, self._build_finding(evidence, checkpoint, index, index)]
        checkpoint, evidence = mismatched[0]
        if checkpoint.size > self._tree.size:
            finding = self._build_finding(evidence, checkpoint, self._tree.size, self._tree.size)
            caveat = "Without matching leaf hashes, earlier events may have changed too."
            return [*findings, finding.replace(message=f"{finding.message} {caveat}")]
        sizes = (other.size for other, _ in self._checkpoints)
        verified_size = max((size for size in sizes if size < checkpoint.size), default=0)
        last_index = max(verified_size, checkpoint.size - 1)
        return [*findings, self._build_finding(evidence, checkpoint, verified_size, last_index)]

    def _build_finding(
        self, evidence: CheckpointEvidence, checkpoint: Checkpoint, first: int, last: int
    ) -> AuditFinding:
        check = (
            VerificationCheck.CHECKPOINT
            if evidence is self._current
            else VerificationCheck.SAVED_CHECKPOINTS
        )
        if first >= self._tree.size:
            message = (
                f"The ledger ends before it, and {evidence.name} covers {checkpoint.size} events."
            )
            return Violation(check, "truncated", message).to_finding(first)
        message = f"It is not the event that was signed in {evidence.name}."
        return Violation(check, "altered", message).to_finding(
            first, last if last > first else None
        )


def _check_key_chain(
    trust_anchor: VerifierKey, keys: Sequence[tuple[int, ControlKeyAdded]]
) -> tuple[list[AuditFinding], list[AuditWarning]]:
    # 7. From the auditor's key onward, each control key is endorsed by its predecessor.
    anchor_key = b64encode(trust_anchor.public_key).decode()
    findings: list[AuditFinding] = []
    warnings: list[AuditWarning] = []
    previous, is_after_anchor = None, False
    for index, addition in keys:
        if previous and not is_endorsed(addition, previous):
            message = "Control's key changed, and the previous key did not endorse the new one."
            if is_after_anchor:
                violation = Violation(VerificationCheck.KEY_CHAIN, "key-unendorsed", message)
                findings.append(violation.to_finding(index))
            else:
                warnings.append(AuditWarning(index=index, code="key-unendorsed", message=message))
        previous = addition.public_key
        is_after_anchor = is_after_anchor or previous == anchor_key
    return findings, warnings


def _check_signature(
    check: VerificationCheck, evidence: CheckpointEvidence, keys: Sequence[VerifierKey]
) -> list[AuditFinding]:
    try:
        verify_checkpoint(evidence.note, keys)
    except BadCheckpoint as error:
        return [Violation(check, error.code, f"{evidence.name}: {error.message}.").to_finding(None)]
    return []


def _find_first_mismatch(hashes: Iterable[bytes], leaves: Iterable[bytes]) -> int:
    pairs = zip(hashes, chain(map(hash_leaf, leaves), [None]), strict=False)
    return next((index for index, (expected, actual) in enumerate(pairs) if expected != actual), 0)
