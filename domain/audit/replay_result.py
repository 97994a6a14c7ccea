"""The result of a replay."""

from collections import Counter
from collections.abc import Sequence

from pydantic import computed_field

from ..core.events import RULES_VERSION
from ..core.records import Count, Record
from ..transparency.audit_results import AuditStatus
from .differences import Difference

MAX_DIFFERENCES = 50


class OtherRulesVersion(Record):
    """Decisions made under another rules version, which this release cannot check."""

    rules: int
    decisions: Count
    first_event: Count
    # None if the release is later than this one, and no recorded audit names it.
    release: str | None

    def __str__(self) -> str:
        release = f"Placet {self.release}" if self.release else "a later release of Placet"
        return (
            f"{self.decisions:,} decisions, from event {self.first_event} on, were made under "
            f"version {self.rules} of the rules. Replay them with {release}."
        )


class ReplayResult(Record):
    events: Count
    rules: int = RULES_VERSION
    recomputed: dict[str, Count]  # by event type
    differing: Count
    differences: tuple[Difference, ...]  # the first `MAX_DIFFERENCES`
    other_rules: tuple[OtherRulesVersion, ...]

    @computed_field
    @property
    def decisions(self) -> int:
        return sum(self.recomputed.values())

    @computed_field
    @property
    def status(self) -> AuditStatus:
        if self.differences:
            return AuditStatus.FAILED
        return AuditStatus.INCOMPLETE if self.other_rules else AuditStatus.PASSED


def merge_shard_results(shard_results: Sequence[ReplayResult]) -> ReplayResult:
    """Combine the results of all shards into the result for the whole ledger."""
    recomputed = sum((Counter(result.recomputed) for result in shard_results), Counter[str]())
    differences = [difference for result in shard_results for difference in result.differences]
    other_versions: dict[int, OtherRulesVersion] = {}
    for version in (version for result in shard_results for version in result.other_rules):
        if existing := other_versions.get(version.rules):
            version = version.replace(
                decisions=existing.decisions + version.decisions,
                first_event=min(existing.first_event, version.first_event),
            )
        other_versions[version.rules] = version
    return ReplayResult(
        events=shard_results[0].events,
        recomputed=dict(sorted(recomputed.items())),
        differing=sum(result.differing for result in shard_results),
        differences=tuple(
            sorted(differences, key=lambda difference: difference.index)[:MAX_DIFFERENCES]
        ),
        other_rules=tuple(other_versions[rules] for rules in sorted(other_versions)),
    )
