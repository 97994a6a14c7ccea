"""Interleaved measurement rounds, and the table of their medians, ranges and ratios."""

import asyncio
import statistics
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass

import psutil
from rich import box
from rich.table import Table

Samples = Sequence[float]

IDLE_CPU_PERCENT = 10
IDLE_CHECK_INTERVAL_S = 0.2
MAX_IDLE_CHECKS = 25


async def measure_interleaved(
    rounds: int, contenders: Mapping[str, Callable[[], Awaitable[float]]]
) -> dict[str, list[float]]:
    """Measure every contender once per round, rotating which one goes first."""
    names = list(contenders)
    samples: dict[str, list[float]] = {name: [] for name in names}
    for round_index in range(rounds):
        first = round_index % len(names)
        for name in names[first:] + names[:first]:
            await _wait_for_idle_cpu()
            samples[name].append(await contenders[name]())
    return samples


async def _wait_for_idle_cpu() -> None:
    """Wait for the previous contender's background work, which would slow the next one."""
    for _ in range(MAX_IDLE_CHECKS):
        psutil.cpu_percent()
        await asyncio.sleep(IDLE_CHECK_INTERVAL_S)
        if psutil.cpu_percent() < IDLE_CPU_PERCENT:
            return


@dataclass(frozen=True)
class Row:
    """One comparison. The ratio is Placet's median over the peer's; for times, lower is better."""

    workload: str
    unit: str
    placet_samples: Samples
    peer: str
    peer_samples: Samples
    must: float | None = None
    aim: float | None = None

    @property
    def ratio(self) -> float:
        return statistics.median(self.placet_samples) / statistics.median(self.peer_samples)

    def meets_target(self, target: float) -> bool:
        return self.ratio >= target if self.unit.endswith("/s") else self.ratio <= target

    def format_cells(self) -> list[str]:
        return [
            self.workload,
            _format_samples(self.placet_samples, self.unit),
            self.peer,
            _format_samples(self.peer_samples, self.unit),
            f"{self.ratio:.2f}",
            *(self._format_target(target) for target in (self.must, self.aim)),
        ]

    def _format_target(self, target: float | None) -> str:
        if target is None:
            return ""
        sign = ">=" if self.unit.endswith("/s") else "<="
        return f"{sign} {target:.3g} {'met' if self.meets_target(target) else 'MISSED'}"


def _format_samples(samples: Samples, unit: str) -> str:
    def format_value(value: float) -> str:
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

    spread = (
        f" ({format_value(min(samples))}-{format_value(max(samples))})" if len(samples) > 1 else ""
    )
    return f"{format_value(statistics.median(samples))} {unit}{spread}"


def build_table(rows: Sequence[Row]) -> Table:
    result = Table(
        "Work", "Placet", "Beside", "Its figure", "Ratio", "Must", "Aim", box=box.MARKDOWN
    )
    for row in rows:
        result.add_row(*row.format_cells())
    return result
