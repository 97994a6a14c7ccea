"""Checks name uniqueness across a ledger in bounded memory.

Names are partitioned by hash, so each partition is checked independently. That is several times
faster than sorting them in SQLite.
"""

import marshal

from ...adapters.audit.temporary_store import TemporaryStore
from ...domain.audit.deferred_checks import NameOccurrence, find_name_violations
from ...domain.audit.findings import AuditFinding

PARTITION_COUNT = 256
MAX_BUFFERED_NAMES = 25_000


class UniquenessChecker:
    def __init__(self, store: TemporaryStore) -> None:
        self._names = _PartitionedNames(store, "names")
        self._required = _PartitionedNames(store, "required")

    def add_names(self, names: list[NameOccurrence], required: list[NameOccurrence]) -> None:
        self._names.add(names)
        self._required.add(required)

    def find_violations(self) -> list[AuditFinding]:
        """Return the earliest violation per code, since one duplicate job repeats several names."""
        earliest: dict[str, AuditFinding] = {}
        for partition in range(PARTITION_COUNT):
            names, required = self._names.read(partition), self._required.read(partition)
            for finding in find_name_violations(names, required):
                previous = earliest.get(finding.code, finding)
                earliest[finding.code] = min(previous, finding, key=lambda item: item.index or 0)
        return sorted(earliest.values(), key=lambda finding: finding.code)


class _PartitionedNames:
    def __init__(self, store: TemporaryStore, label: str) -> None:
        self._store = store
        self._label = label
        self._buffers: list[list[NameOccurrence]] = [[] for _ in range(PARTITION_COUNT)]

    def add(self, names: list[NameOccurrence]) -> None:
        buffers = self._buffers
        for occurrence in names:
            buffers[hash(occurrence[0]) % PARTITION_COUNT].append(occurrence)
        if sum(map(len, buffers)) >= MAX_BUFFERED_NAMES:
            for partition, buffer in enumerate(buffers):
                self._store.put(f"{self._label} {partition}", marshal.dumps(buffer))
                buffer.clear()

    def read(self, partition: int) -> list[NameOccurrence]:
        """Return the names of `partition` in insertion order."""
        names: list[NameOccurrence] = []
        for stored in self._store.get_all(f"{self._label} {partition}"):
            names += marshal.loads(stored)
        return names + self._buffers[partition]
