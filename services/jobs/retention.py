"""Applies `jobs.retention` on one host, with a grace period after each reduction.

A grace period starts when the host first reads the reduction, so a host that was offline gets a
whole one. The periods are stored in the home, and a period that is lost starts again.
"""

import asyncio
import logging
from datetime import datetime, timedelta

from pydantic import TypeAdapter, ValidationError

from ...adapters.files import write_durably
from ...domain.jobs.retention import (
    NEVER,
    ErasureReport,
    GracePeriod,
    Lifetime,
    PendingReduction,
    ReadRetentionHistory,
    RetentionHistory,
    RetentionReport,
    compute_expiry,
    describe_pending_reduction,
    find_pending_reduction,
    start_grace_periods,
)
from ...domain.jobs.state import Job
from ...domain.registry.configuration import Rules
from ..host import HostAgent
from .erasure import erase_expired, exclude_open_batch_rows, scan_content

log = logging.getLogger(__name__)

GRACE_PERIODS_FILE = "retention.json"

_GRACE_PERIODS = TypeAdapter(tuple[GracePeriod, ...])


class RetentionEnforcer:
    """Every method raises a `PlacetError` if it needs control and control is unreachable."""

    def __init__(self, host: HostAgent) -> None:
        self._host = host
        self._path = host.home / GRACE_PERIODS_FILE
        self._grace_periods = self._load_grace_periods()
        self._history_rules: Rules | None = None  # in force when the history was last read
        self._pending_rules: Rules | None = None  # in force when `_pending` was counted
        self._pending: PendingReduction | None = None
        self._history_lock = asyncio.Lock()
        self._pending_lock = asyncio.Lock()
        self._erasure_lock = asyncio.Lock()

    async def sweep(self) -> None:
        """Erase the content that has expired and that no grace period covers."""
        async with self._erasure_lock:
            history = await self._read_history()
            erased_count = await erase_expired(
                self._host, history.retention, self._grace_periods, at=history.expiry_clock
            )
        if erased_count:
            log.info("Retention erased expired content: job_count=%d", erased_count)
        await self.get_pending_reduction(recount=True)

    async def erase_now(self, key: str) -> ErasureReport:
        """End every grace period, and erase all expired content in the name of the API `key`."""
        async with self._erasure_lock:
            history = await self._read_history()
            async with self._history_lock:
                await self._save_grace_periods(
                    tuple(
                        period.replace(ends_at=min(period.ends_at, history.expiry_clock))
                        if period.reduction in history.reductions
                        else period
                        for period in self._grace_periods
                    )
                )
            erased_count = await erase_expired(
                self._host, history.retention, at=history.expiry_clock, key=key
            )
        await self.get_pending_reduction(recount=True)
        return ErasureReport(host=self._host.id, erased_count=erased_count)

    async def get_pending_reduction(self, *, recount: bool = False) -> PendingReduction | None:
        """Return what the grace periods still keep. It is cached until a sweep or new rules."""
        rules = (await self._host.link.get_registry()).rules
        async with self._pending_lock:
            if recount or rules is not self._pending_rules:
                pending = await self._count_pending_reduction()
                if pending and pending != self._pending:
                    log.warning("%s", describe_pending_reduction(pending))
                self._pending, self._pending_rules = pending, rules
            return self._pending

    async def build_report(self, retention: timedelta | None = None) -> RetentionReport:
        """Count the jobs that are past `retention` (default: `jobs.retention`). Erase nothing."""
        history = await self._read_history()
        retention, at = retention or history.retention, history.expiry_clock
        expired_count = 0
        async for page in scan_content(self._host, retention, at):
            expired_count += sum(
                compute_expiry(lifetime, retention) <= at for lifetime in page.jobs.values()
            )
        return RetentionReport(
            host=self._host.id,
            retention=retention,
            expired_count=expired_count,
            pending=await self.get_pending_reduction(recount=True),
        )

    async def get_expiry(self, job: Job, rules: Rules) -> datetime | None:
        """Return when the content of the erasable `job` expires, or None if no time is set."""
        if job.submission.batch and not await exclude_open_batch_rows(self._host.link, [job.id]):
            return None
        if rules is not self._history_rules:
            await self._read_history()
            self._history_rules = rules
        lifetime = Lifetime(job.submitted_at, job.updated_at)
        expiry = compute_expiry(lifetime, rules.jobs.retention, self._grace_periods)
        return None if expiry == NEVER else expiry

    async def _count_pending_reduction(self) -> PendingReduction | None:
        history = await self._read_history()
        at = history.expiry_clock
        periods = [period for period in self._grace_periods if period.ends_at > at]
        if not periods:
            return None
        latest_end = max(period.ends_at for period in periods)
        lifetimes: list[Lifetime] = []
        async for page in scan_content(self._host, history.retention, latest_end):
            lifetimes += page.jobs.values()
        return await asyncio.to_thread(
            find_pending_reduction, lifetimes, history.retention, periods, at
        )

    async def _read_history(self) -> RetentionHistory:
        """Read the history from control, and start a grace period for each new reduction."""
        async with self._history_lock:
            history = await self._host.link.call(ReadRetentionHistory())
            await self._save_grace_periods(
                start_grace_periods(history.reductions, self._grace_periods, history.at)
            )
        return history

    def _load_grace_periods(self) -> tuple[GracePeriod, ...]:
        try:
            return _GRACE_PERIODS.validate_json(self._path.read_bytes())
        except FileNotFoundError:
            return ()
        except OSError, ValidationError:
            log.warning("%s is unreadable, so its grace periods start again", GRACE_PERIODS_FILE)
            return ()

    async def _save_grace_periods(self, periods: tuple[GracePeriod, ...]) -> None:
        if periods == self._grace_periods:
            return
        self._grace_periods = periods
        try:
            await asyncio.to_thread(write_durably, self._path, _GRACE_PERIODS.dump_json(periods))
        except OSError as error:  # a full disk must not stop the erasure that frees it
            log.warning("%s was not written: %s", GRACE_PERIODS_FILE, error.strerror)
