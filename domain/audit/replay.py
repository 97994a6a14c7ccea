"""Replay: recompute every recorded decision from its recorded inputs and time."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple
from zlib import crc32

from ..core.events import EVENT_TYPES, RULES_VERSION, Decision
from ..errors import PlacetError
from ..jobs.calibration import MAX_LAG_EVENTS, Calibration
from ..jobs.events import NodeSettled
from ..registry.state import CalibrationUpdated
from .batch_replay import BATCH_EVENTS, BatchReplay
from .differences import Difference, LedgerEntry, compare_events
from .findings import MALFORMED_DATA_ERRORS
from .historical_state import REGISTRY_STREAM, HistoricalState, KeyValueStore, group_by_command
from .job_replay import JobReplay
from .replay_result import MAX_DIFFERENCES, OtherRulesVersion, ReplayResult
from .run_replay import RunReplay

# The last release of each rules version. Add an entry whenever `RULES_VERSION` increases.
RELEASES = {1: "0.1.0"}

RUN_DECISIONS = frozenset(
    {"benchmark-planned", "qualification-decided", "qualification-withdrawn", "admission-decided"}
)


class Shard(NamedTuple):
    """One of `shard_count` partitions of a ledger's streams, each replayable independently."""

    shard_index: int
    shard_count: int

    def contains_stream(self, stream: str) -> bool:
        return crc32(stream.encode()) % self.shard_count == self.shard_index


SINGLE_SHARD = Shard(0, 1)


def replay_ledger(
    leaves: Iterable[bytes], store: KeyValueStore, shard: Shard = SINGLE_SHARD
) -> ReplayResult:
    """Replay `shard`. It applies every non-job event, but reports only on its own streams."""
    replayer = _Replayer(HistoricalState(store), shard)
    for command in group_by_command(leaves):
        replayer.process_command(command)
    return replayer.build_result()


_STREAM_KEY = attrgetter("stream")
_DECISION_KEY = attrgetter("at", "cause")


class _Replayer:
    def __init__(self, state: HistoricalState, shard: Shard) -> None:
        self._state = state
        self._is_in_shard = lru_cache(maxsize=1)(shard.contains_stream)  # called for each decision
        self._calibration = Calibration() if shard.contains_stream(REGISTRY_STREAM) else None
        self._jobs = JobReplay(state)
        self._runs = RunReplay(state)
        self._batches = BatchReplay()
        self._decisions = {
            name for name, event_class in EVENT_TYPES.items() if issubclass(event_class, Decision)
        }
        self._is_under_other_rules = False
        self._event_count = 0
        self._recomputed = Counter[str]()
        self._difference_count = 0
        self._differences: list[Difference] = []
        self._other_rules: dict[int, tuple[int, int]] = {}
        self._releases = dict(RELEASES)

    def process_command(self, command: list[LedgerEntry]) -> None:
        self._event_count += len(command)
        first = command[0]
        if first.stream.startswith("qualification/") or first.type in RUN_DECISIONS:
            self._replay_or_apply(command, self._replay_run, self._apply_run)
            return
        for stream, stream_entries in groupby(command, _STREAM_KEY):
            entries = list(stream_entries)
            if stream.startswith("job/"):
                self._process_job_entries(stream, entries)
            else:
                for entry in entries:
                    self._replay_or_apply([entry], self._replay_other, self._apply_entries)
                self._process_batch_entries(entries)

    def _process_job_entries(self, stream: str, entries: list[LedgerEntry]) -> None:
        if self._is_in_shard(stream):
            for _, decision in groupby(entries, _DECISION_KEY):
                self._replay_or_apply(list(decision), self._replay_job, self._jobs.apply_recorded)
            self._process_batch_entries(entries)
        else:
            self._track_rules_version(entries)
        for entry in entries:
            if entry.type == NodeSettled.TYPE and self._calibration:
                with suppress(*MALFORMED_DATA_ERRORS):  # the job's replay reports it
                    settled = NodeSettled.model_validate(entry.data)
                    at = datetime.fromisoformat(entry.at)
                    self._calibration.observe(entry.index, settled, at)

    def _process_batch_entries(self, entries: list[LedgerEntry]) -> None:
        for entry in entries:
            if entry.type in BATCH_EVENTS:
                self._record_difference(self._batches.replay(entry))

    def build_result(self) -> ReplayResult:
        return ReplayResult(
            events=self._event_count,
            recomputed=dict(sorted(self._recomputed.items())),
            differing=self._difference_count,
            differences=tuple(self._differences),
            other_rules=tuple(
                OtherRulesVersion(
                    rules=rules,
                    decisions=count,
                    first_event=first,
                    release=self._releases.get(rules),
                )
                for rules, (first, count) in sorted(self._other_rules.items())
            ),
        )

    def _replay_or_apply(
        self,
        recorded: Sequence[LedgerEntry],
        recompute: Callable[[Sequence[LedgerEntry]], Difference | None],
        apply: Callable[[Sequence[LedgerEntry]], None],
    ) -> None:
        """Record how `recorded` differs from the rules' result.

        `recompute` also applies the events, unless it raises. `apply` applies them unchecked.
        """
        try:
            uses_other_rules = self._count_decisions(recorded)
            difference = apply(recorded) if uses_other_rules else recompute(recorded)
        except PlacetError as error:
            difference = recorded[0].build_difference(
                "refused", f"The rules refuse it: {error.message}"
            )
            self._apply_if_readable(recorded, apply)
        except (*MALFORMED_DATA_ERRORS, StopIteration):
            message = "It is malformed, or cannot follow the events before it."
            difference = recorded[0].build_difference("unreadable", message)
            self._apply_if_readable(recorded, apply)
        self._record_difference(difference)

    def _record_difference(self, difference: Difference | None) -> None:
        if difference and self._is_in_shard(difference.stream):
            self._difference_count += 1
            if len(self._differences) < MAX_DIFFERENCES:
                self._differences.append(difference)

    def _apply_if_readable(
        self, recorded: Sequence[LedgerEntry], apply: Callable[[Sequence[LedgerEntry]], None]
    ) -> None:
        with suppress(PlacetError, *MALFORMED_DATA_ERRORS):
            apply(recorded)

    def _track_rules_version(self, recorded: Sequence[LedgerEntry]) -> None:
        """Track the rules version. An input event has none, and inherits the last decision's."""
        for entry in recorded:
            if entry.type in self._decisions:
                rules = entry.data.get("rules")
                self._is_under_other_rules = type(rules) is int and rules != RULES_VERSION

    def _count_decisions(self, recorded: Sequence[LedgerEntry]) -> bool:
        """Count the decisions, and return whether another rules version made all of them."""
        self._track_rules_version(recorded)
        uses_other_rules = self._is_under_other_rules and all(
            entry.data["rules"] != RULES_VERSION
            for entry in recorded
            if entry.type in self._decisions
        )
        for entry in recorded:
            if entry.type not in self._decisions or not self._is_in_shard(entry.stream):
                continue
            if uses_other_rules:
                rules = int(entry.data["rules"])
                first, count = self._other_rules.get(rules, (entry.index, 0))
                self._other_rules[rules] = first, count + 1
            else:
                self._recomputed[entry.type] += 1
        return uses_other_rules

    def _replay_job(self, recorded: Sequence[LedgerEntry]) -> Difference | None:
        while recorded:
            consumed_count, difference = self._jobs.replay(recorded)
            if difference:
                return difference
            recorded = recorded[consumed_count:]
        return None

    def _replay_run(self, recorded: Sequence[LedgerEntry]) -> Difference | None:
        difference = self._runs.replay(recorded)
        self._apply_run(recorded)
        return difference

    def _apply_run(self, recorded: Sequence[LedgerEntry]) -> None:
        self._runs.apply_recorded(recorded)
        self._apply_entries(recorded)

    def _replay_other(self, recorded: Sequence[LedgerEntry]) -> Difference | None:
        [entry], difference = recorded, None
        if (entry.stream, entry.type) == (REGISTRY_STREAM, CalibrationUpdated.TYPE):
            difference = self._replay_calibration(entry)
        elif entry.type in self._decisions:
            difference = entry.build_difference(
                "unexpected", "No known rule produces this event here."
            )
        self._apply_entries(recorded)
        return difference

    def _replay_calibration(self, entry: LedgerEntry) -> Difference | None:
        if self._calibration is None:
            return None
        event = CalibrationUpdated.model_validate(entry.data)
        if not entry.index - MAX_LAG_EVENTS <= event.through <= entry.index:
            return entry.build_difference("differs", "It is not from the outcomes just before it.")
        at = datetime.fromisoformat(entry.at)
        update = self._calibration.compute_update(
            event.category, self._state.registry, event.through, at
        )
        return compare_events([entry], [update] if update else [])

    def _apply_entries(self, recorded: Sequence[LedgerEntry]) -> None:
        for entry in recorded:
            self._state.apply_entry(entry)
            if entry.type == "audit-recorded":
                result = entry.data["result"]
                if result["rules"] not in RELEASES:
                    self._releases[result["rules"]] = str(result["release"])
