"""The outstanding work of a host that is shutting down."""

from ..core.records import Count, Record


class DrainProgress(Record):
    running_jobs: Count
    pending_results: Count  # in memory, until the content store or the ledger accepts them

    def describe(self) -> str:
        parts = [f"{self.running_jobs:,} running job(s)"]
        if self.pending_results:
            parts.append(
                f"{self.pending_results:,} result(s) that need free disk space or the ledger"
            )
        return " and ".join(parts)
