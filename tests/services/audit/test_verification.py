"""Verification of a long ledger uses two processes and bounded memory."""

import gc
import tracemalloc
from dataclasses import replace
from itertools import pairwise

import orjson
import pytest

from placet.adapters.audit import signatures
from placet.adapters.audit.exports import open_export
from placet.services.audit import uniqueness_checks
from placet.services.audit.verification import verify_ledger_source
from support.audits import edit_event_field, find_event_index, ledgers, verify_leaves

LEAVES = list(ledgers.generate_leaves(16 * signatures.SIGNATURE_BATCH_SIZE))


@pytest.mark.parametrize("cpu_count", [1, 2])
def test_forged_signature_is_detected_in_either_process(monkeypatch, cpu_count):
    monkeypatch.setattr(signatures, "CPU_COUNT", cpu_count)
    leaves, forged = LEAVES, [find_event_index(LEAVES, "manifest-declared", nth) for nth in (3, -1)]
    for index in forged:
        leaves = edit_event_field(leaves, index, "data.signature", "A" * 86 + "==")
    verification = verify_leaves(leaves)
    assert verification.signatures > 2 * signatures.SIGNATURE_BATCH_SIZE
    assert [(finding.index, finding.code) for finding in verification.problems] == [
        (index, "signature-invalid") for index in forged
    ]


@pytest.mark.parametrize("buffer_size", [1, uniqueness_checks.MAX_BUFFERED_NAMES])
def test_first_duplicate_is_reported_at_any_distance(monkeypatch, buffer_size):
    monkeypatch.setattr(uniqueness_checks, "MAX_BUFFERED_NAMES", buffer_size)
    leaves, duplicates = (
        LEAVES,
        [find_event_index(LEAVES, "job-ended", nth) for nth in (-40, -20, -1)],
    )
    for nth, index in enumerate(duplicates):
        leaves = edit_event_field(
            leaves, index, "command", orjson.loads(LEAVES[10 * nth])["command"]
        )
    [finding] = verify_leaves(leaves).problems
    assert (finding.index, finding.code) == (duplicates[0], "command-repeated")


def test_verification_memory_does_not_grow_with_the_job_count(tmp_path, monkeypatch):
    monkeypatch.setattr(signatures, "CPU_COUNT", 1)  # exclude buffers queued for the subprocess
    monkeypatch.setattr(signatures, "SIGNATURE_BATCH_SIZE", 1)
    monkeypatch.setattr(uniqueness_checks, "MAX_BUFFERED_NAMES", 1)
    job_count = ledgers.CONCURRENT_JOBS
    page_boundaries = [
        0,
        *(find_event_index(LEAVES, "job-ended", n * job_count - 1) + 1 for n in (2, 4, 34, 36)),
    ]
    leaves, allocated_bytes = LEAVES[: page_boundaries[-1]], []

    def iter_pages():
        for start, stop in pairwise(page_boundaries):
            yield leaves[start:stop]
            gc.collect()
            allocated_bytes.append(tracemalloc.get_traced_memory()[0])

    source = replace(
        open_export(ledgers.write_ledger_export(tmp_path, leaves)), iter_pages=iter_pages
    )
    tracemalloc.start()
    try:
        assert verify_ledger_source(source, ledgers.VERIFIER_KEY).passed
    finally:
        tracemalloc.stop()
    # Sampled after two equal pages, 32 rounds apart, with no open job. An id takes 67 bytes.
    assert allocated_bytes[3] - allocated_bytes[1] < 32 * job_count * 32
