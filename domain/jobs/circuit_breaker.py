"""The circuit breaker of one provider's model. Times are milliseconds on a monotonic clock."""

from dataclasses import dataclass
from typing import NamedTuple

from .events import Outage

# One failure among many calls is noise, unless it carries Retry-After or may have been billed.
FAILURE_THRESHOLD = 3
INITIAL_DELAY_MS = 500
MAX_DELAY_MS = 30_000
# An aborted probe is also charged, so the first probe is delayed longer.
INITIAL_DELAY_AFTER_ABORT_MS = 5_000
MAX_RETRY_AFTER_MS = 86_400_000

# A completion can take minutes, but a provider rejects a request quickly. A probe that has not
# failed after this long closes the breaker. The second value exceeds the connect timeout.
PROBE_ACCEPTANCE_AFTER_STATUS_MS = 5_000
PROBE_ACCEPTANCE_AFTER_CONNECT_FAILURE_MS = 15_000


class Failure(NamedTuple):
    """A transient failure of one call."""

    code: str
    retry_after_ms: int | None = None
    was_aborted: bool = False  # the request was sent, and no complete response came


@dataclass(eq=False, slots=True)
class CallPermission:
    """The breaker's permission for one call. It is compared by identity."""

    issued_at_ms: int


class CircuitBreaker:
    def __init__(self) -> None:
        self.last_success_ms: int | None = None
        self._failure_count = 0
        self._failure: Failure | None = None  # None while the breaker is closed
        self._opened_at_ms = 0
        self._delay_ms = 0
        self._retry_at_ms = 0
        self._probe: CallPermission | None = None

    @property
    def is_open(self) -> bool:
        return self._failure is not None

    @property
    def is_probing(self) -> bool:
        return self._probe is not None

    def try_acquire(self, now_ms: int) -> CallPermission | None:
        """Return a permission if a call may start. While the breaker is open, it is the probe's."""
        if self._probe and (due_ms := self.get_next_change_ms()) is not None and now_ms >= due_ms:
            self.record_success(self._probe, now_ms)
        permission = CallPermission(now_ms)
        if self.is_open:
            if self._probe or now_ms < self._retry_at_ms:
                return None
            self._probe = permission
        return permission

    def is_call_allowed(self, permission: CallPermission) -> bool:
        """Return False if the breaker has opened since it issued `permission`."""
        return not self.is_open or permission is self._probe

    def release(self, permission: CallPermission) -> None:
        """End a call without recording a success or a failure."""
        if permission is self._probe:
            self._probe = None

    def record_success(self, permission: CallPermission, now_ms: int) -> None:
        """Record that the provider served the call, or rejected it for a permanent reason."""
        if self.is_call_allowed(permission):
            self.last_success_ms = now_ms
            self._failure = self._probe = None
            self._failure_count = self._delay_ms = 0

    def record_failure(self, permission: CallPermission, failure: Failure, now_ms: int) -> None:
        self._failure_count += 1
        if not self.is_call_allowed(permission):
            # The call began before the breaker opened, so it does not lengthen the backoff.
            if failure.retry_after_ms:
                self._open(failure, now_ms)
            return
        if not self.is_open:
            is_decisive = failure.retry_after_ms or failure.was_aborted
            if self._failure_count < FAILURE_THRESHOLD and not is_decisive:
                return
            self._opened_at_ms = now_ms
        initial_delay_ms = INITIAL_DELAY_AFTER_ABORT_MS if failure.was_aborted else INITIAL_DELAY_MS
        self._delay_ms = min(max(self._delay_ms * 2, initial_delay_ms), MAX_DELAY_MS)
        self._open(failure, now_ms)

    def get_next_change_ms(self) -> int | None:
        """Return when `try_acquire` next succeeds, or None if that depends on the probe."""
        if self._failure is None or self._probe is None:
            return self._retry_at_ms
        if self._failure.was_aborted:
            return None
        if self._failure.code.startswith("http-"):
            return self._probe.issued_at_ms + PROBE_ACCEPTANCE_AFTER_STATUS_MS
        return self._probe.issued_at_ms + PROBE_ACCEPTANCE_AFTER_CONNECT_FAILURE_MS

    def is_within_retry_after(self, now_ms: int) -> bool:
        return bool(self._failure and self._failure.retry_after_ms and now_ms < self._retry_at_ms)

    def get_outage(self, now_ms: int) -> Outage | None:
        """Return the current outage, or None while the breaker is closed."""
        if self._failure is None:
            return None
        return Outage(
            reason=self._failure.code,
            retry_after_ms=max(self._retry_at_ms - now_ms, 0),
            duration_ms=now_ms - self._opened_at_ms,
        )

    def _open(self, failure: Failure, now_ms: int) -> None:
        delay_ms = min(failure.retry_after_ms or self._delay_ms, MAX_RETRY_AFTER_MS)
        if not self.is_open or now_ms + delay_ms >= self._retry_at_ms:
            self._failure, self._retry_at_ms = failure, now_ms + delay_ms
        self._probe = None
