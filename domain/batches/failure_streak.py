"""Detection of an error that would affect every row, so that the batch stops early."""

from ..jobs.events import Status
from ..jobs.provider_failures import INVALID_RESPONSE, REQUEST_REJECTED_CODES, is_prompt_independent
from ..jobs.state import Job

MAX_CONSECUTIVE_FAILURES = 5


class FailureStreak:
    """Counts the rows that have failed with one code since the last row that completed."""

    def __init__(self) -> None:
        self._code: str | None = None
        self._row_count = 0
        self._has_completed_row = False

    def record_completion(self) -> None:
        self._code, self._row_count, self._has_completed_row = None, 0, True

    def record_row(self, job: Job) -> str | None:
        """Record a row that has just ended. Return the code with which the batch must stop."""
        if self._would_affect_every_row(job):
            self._row_count = self._row_count + 1 if job.last_error_code == self._code else 1
            self._code = job.last_error_code
        return self._code if self._row_count >= MAX_CONSECUTIVE_FAILURES else None

    def _would_affect_every_row(self, job: Job) -> bool:
        if job.status is not Status.FAILED:
            # Calls that one dropped connection aborts together do not predict later rows.
            return job.status is Status.OUTCOME_UNKNOWN and job.last_error_code == INVALID_RESPONSE
        if job.last_error_code in REQUEST_REJECTED_CODES:
            return not self._has_completed_row or bool(job.skipped)  # or it outlasted `retry_for`
        return is_prompt_independent(job.last_error_code)
