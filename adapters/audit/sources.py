"""Sources of ledger events for an audit: a server or an export directory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha256
from io import BytesIO
from itertools import chain
from typing import Self

from ...domain.audit.checkpoint_checks import CheckpointEvidence
from ...domain.audit.findings import AuditFinding, VerificationCheck, Violation
from ...domain.errors import Unavailable
from ...domain.transparency.merkle import split_hashes
from ...domain.transparency.snapshot import MAX_PAGE_EVENTS, Snapshot

# Returns the events, or the leaf hashes, with indices in [start, stop).
RangeFetcher = Callable[[int, int], bytes]


@dataclass(frozen=True)
class LedgerSource:
    iter_pages: Callable[[], Iterator[list[bytes]]]
    checkpoint: CheckpointEvidence
    saved_checkpoints: Sequence[CheckpointEvidence] = ()
    key: str | None = None  # the public key that the server claims, unverified
    reported_violations: Sequence[AuditFinding] = ()  # reported by the server itself

    def iter_leaves(self) -> Iterator[bytes]:
        return chain.from_iterable(self.iter_pages())

    def pin_contents(self) -> Self:
        """Return a source that raises if two full reads differ, so replay sees verified events."""
        digests: set[bytes] = set()

        def iter_checked_pages() -> Iterator[list[bytes]]:
            hasher = sha256()
            for page in self.iter_pages():
                hasher.update(b"\n".join([*page, b""]))
                yield page
            digests.add(hasher.digest())
            if len(digests) > 1:
                raise Unavailable(
                    "ledger-changed",
                    "The events were not the same when they were read again. Export them to a "
                    "directory that only you can write to, and audit the export.",
                )

        return replace(self, iter_pages=iter_checked_pages)


def build_server_source(
    snapshot: Snapshot, fetch_events: RangeFetcher, fetch_audited_hashes: RangeFetcher
) -> LedgerSource:
    iter_pages = partial(_prefetch_pages, fetch_events, snapshot.size)
    iter_hashes = partial(fetch_leaf_hashes, fetch_audited_hashes)
    return build_snapshot_source(snapshot, iter_pages, iter_hashes)


def build_snapshot_source(
    snapshot: Snapshot,
    iter_pages: Callable[[], Iterator[list[bytes]]],
    iter_audited_hashes: Callable[[], Iterator[bytes]],
) -> LedgerSource:
    """Combine `iter_pages` with the checkpoints and violations that `snapshot` reports."""
    saved_checkpoints = (
        [CheckpointEvidence("the home's kept checkpoint", snapshot.kept)] if snapshot.kept else []
    )
    if snapshot.audited:
        saved_checkpoints.append(
            CheckpointEvidence("the last audit's checkpoint", snapshot.audited, iter_audited_hashes)
        )
    violations: list[AuditFinding] = []
    if snapshot.refusal:
        violation = Violation(VerificationCheck.CHECKPOINT, "signing-refused", snapshot.refusal)
        violations.append(violation.to_finding(None))
    if snapshot.misfiled is not None:
        message = "Its database row is keyed as another event, or lies outside the ledger."
        violation = Violation(VerificationCheck.PRESENT, "event-misfiled", message)
        violations.append(violation.to_finding(snapshot.misfiled))
    return LedgerSource(
        iter_pages,
        CheckpointEvidence("the checkpoint", snapshot.checkpoint),
        saved_checkpoints,
        snapshot.key,
        violations,
    )


def iter_page_ranges(size: int) -> Iterator[tuple[int, int]]:
    return (
        (start, min(start + MAX_PAGE_EVENTS, size)) for start in range(0, size, MAX_PAGE_EVENTS)
    )


def _prefetch_pages(fetch_events: RangeFetcher, size: int) -> Iterator[list[bytes]]:
    """Yield pages of events, fetching the next while the caller processes the current one."""
    with ThreadPoolExecutor(1) as executor:
        futures = (executor.submit(fetch_events, *bounds) for bounds in iter_page_ranges(size))
        future = next(futures, None)
        while future:
            lines, future = future.result(), next(futures, None)
            yield strip_line_endings(BytesIO(lines))  # twice as fast as `split`


def strip_line_endings(lines: Iterable[bytes]) -> list[bytes]:
    return [line.removesuffix(b"\n") for line in lines]


def fetch_leaf_hashes(fetch_range: RangeFetcher) -> Iterator[bytes]:
    start = 0
    while page := fetch_range(start, start + MAX_PAGE_EVENTS):
        yield from split_hashes(page)
        start += MAX_PAGE_EVENTS
