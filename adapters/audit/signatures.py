"""Verifies signatures in subprocesses while the events are still being read."""

import os
from collections.abc import Iterator
from itertools import chain

from ...domain.audit.deferred_checks import DeferredSignature, find_invalid_signatures
from ...domain.audit.findings import MAX_FINDINGS, AuditFinding
from .subprocess_worker import CPU_COUNT, SubprocessWorker

SIGNATURE_BATCH_SIZE = 512
NICENESS = 10
MAX_BATCHES_AHEAD = 8
MAX_WORKERS = 2  # enough to keep up with the process that reads the events


class SignatureChecker:
    def __init__(self) -> None:
        self.signature_count = 0
        self._batch: list[DeferredSignature] = []
        self._violations: list[AuditFinding] = []
        self._workers: list[SubprocessWorker[list[DeferredSignature], list[AuditFinding]]] = []

    def add_signatures(self, signatures: list[DeferredSignature]) -> None:
        self.signature_count += len(signatures)
        self._batch += signatures
        if len(self._batch) < SIGNATURE_BATCH_SIZE:
            return
        if worker := self._get_available_worker():
            worker.submit_item(self._batch)
        else:
            self._violations += find_invalid_signatures(self._batch)
            del self._violations[MAX_FINDINGS:]
        self._batch = []

    def collect_violations(self) -> list[AuditFinding]:
        """Return the first violations that each process found, unordered."""
        local = [*self._violations, *find_invalid_signatures(self._batch)]
        return [*local, *chain.from_iterable(worker.wait_for_result() for worker in self._workers)]

    def close(self) -> None:
        for worker in self._workers:
            worker.close()

    def _get_available_worker(
        self,
    ) -> SubprocessWorker[list[DeferredSignature], list[AuditFinding]] | None:
        available = next((worker for worker in self._workers if not worker.is_queue_full), None)
        if available is None and len(self._workers) < min(CPU_COUNT - 1, MAX_WORKERS):
            available = SubprocessWorker(_verify_batches, MAX_BATCHES_AHEAD)
            self._workers.append(available)
        return available


def _verify_batches(batches: Iterator[list[DeferredSignature]]) -> list[AuditFinding]:
    # The event reader is the bottleneck, and verifies batches itself if this worker falls behind.
    if hasattr(os, "nice"):
        os.nice(NICENESS)
    return find_invalid_signatures(chain.from_iterable(batches))
