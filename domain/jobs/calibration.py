"""Calibration: derive candidates' performance metrics from settled calls.

An update is a pure function of the `node-settled` events before its `through`, of its timestamp,
and of the registry before it. Control and the audit both stream the ledger through `Calibration`:

    calibration.observe(recorded.index, recorded.event, recorded.at)  # each `node-settled`
    event == calibration.compute_update(event.category, registry, event.through, at)
"""

from collections import deque
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from ..core.enums import Category, Outcome
from ..core.rational import Fraction
from ..qualification.metrics import P95, compute_quantile
from ..registry.state import CalibrationUpdated, Registry
from ..routing.catalogue_entry import Performance
from .events import CIRCUIT_OPEN, INTERRUPTED, SHUTDOWN, Delivery, NodeSettled

# A candidate's recent samples are its last WINDOW_SAMPLES calls, among the HORIZON_EVENTS before
# `through`, that are newer than both MAX_AGE and its qualification. A candidate that is excluded by
# its metrics gets no more calls, so only sample expiry can readmit it.
WINDOW_SAMPLES = 200
MAX_AGE = timedelta(days=1)
HORIZON_EVENTS = 200_000
# An update is recorded at most this many events after its `through`.
MAX_LAG_EVENTS = 100_000

MIN_SAMPLES = 20
MIN_PERCENTILE_SAMPLES = 10  # with fewer, a percentile is unknown

# Each update invalidates catalogues and routes, so smaller changes are not recorded.
MIN_RATE_DELTA = Fraction(1, 20)
MIN_RELATIVE_DELTA = Fraction(1, 4)
MIN_TOKENS_DELTA = 8
MIN_LATENCY_DELTA_MS = 100

_EXPIRED_PERFORMANCE = Performance(attempts=0, successes=0)
_IGNORED_CODES = (INTERRUPTED, SHUTDOWN, CIRCUIT_OPEN, "cancelled")


class _Sample(NamedTuple):
    event_index: int
    at: datetime
    succeeded: bool
    output_tokens: int | None
    latency_ms: int | None


class Calibration:
    """Accumulator of call samples, which retains only those that a future update could use."""

    def __init__(self) -> None:
        self._samples: dict[Category, dict[str, deque[_Sample]]] = {}

    def observe(self, index: int, settled: NodeSettled, at: datetime) -> None:
        """Record a settled call. `index` must increase with each invocation."""
        report = settled.report
        if settled.unknown or settled.review or report.code in _IGNORED_CODES:
            return
        is_answered = report.delivery is Delivery.ANSWERED
        samples = self._samples.setdefault(settled.category, {}).setdefault(
            settled.candidate, deque()
        )
        samples.append(
            _Sample(
                index,
                at,
                report.outcome is Outcome.SUCCESS,
                report.usage.output_tokens if is_answered and report.usage else None,
                # Latency is biased low if it includes fast rejections or omits timeouts.
                report.duration_ms if is_answered or report.code == "timeout" else None,
            )
        )
        while (
            len(samples) > WINDOW_SAMPLES
            and samples[WINDOW_SAMPLES].event_index < index - MAX_LAG_EVENTS
        ):
            samples.popleft()

    def compute_update(
        self, category: Category, registry: Registry, through: int, at: datetime
    ) -> CalibrationUpdated | None:
        """Return an update for the candidates whose metrics differ from those in `registry`.

        Only events before index `through` count. Return None if no change is significant.
        """
        recorded = registry.calibration.get(category, {})
        observed = self._samples.get(category, {})
        changed: dict[str, Performance] = {}
        for candidate in sorted(recorded.keys() | observed.keys()):
            samples = observed.get(candidate, ())
            in_horizon = [
                sample
                for sample in samples
                if through - HORIZON_EVENTS <= sample.event_index < through
            ]
            since = max(at - MAX_AGE, registry.qualified_at.get(candidate, at - MAX_AGE))
            recent = [sample for sample in in_horizon[-WINDOW_SAMPLES:] if sample.at > since]
            if len(recent) >= MIN_SAMPLES:
                performance = _compute_performance(recent)
                if candidate not in recorded or _has_significant_change(
                    recorded[candidate], performance
                ):
                    changed[candidate] = performance
            elif candidate in recorded:
                changed[candidate] = _EXPIRED_PERFORMANCE
        if not changed:
            return None
        return CalibrationUpdated(category=category, candidates=changed, through=through)


def _compute_performance(samples: Sequence[_Sample]) -> Performance:
    return Performance(
        attempts=len(samples),
        successes=sum(sample.succeeded for sample in samples),
        output_tokens_p95=_compute_p95([sample.output_tokens for sample in samples]),
        latency_ms_p95=_compute_p95([sample.latency_ms for sample in samples]),
    )


def _compute_p95(values: Sequence[int | None]) -> int | None:
    measured = [value for value in values if value is not None]
    return int(compute_quantile(measured, P95)) if len(measured) >= MIN_PERCENTILE_SAMPLES else None


def _has_significant_change(old: Performance, new: Performance) -> bool:
    rate_delta = Fraction(new.successes, new.attempts) - Fraction(old.successes, old.attempts)
    return (
        abs(rate_delta) >= MIN_RATE_DELTA
        or new.attempts >= 3 * old.attempts  # the same rate, with much higher confidence
        or _exceeds_delta(old.output_tokens_p95, new.output_tokens_p95, MIN_TOKENS_DELTA)
        or _exceeds_delta(old.latency_ms_p95, new.latency_ms_p95, MIN_LATENCY_DELTA_MS)
    )


def _exceeds_delta(old: int | None, new: int | None, min_delta: int) -> bool:
    if old is None or new is None:
        return old != new
    return abs(new - old) >= max(min_delta, old * MIN_RELATIVE_DELTA)
