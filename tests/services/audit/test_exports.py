"""Verification detects any change to an export and reports the event's index."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from placet.adapters.audit.exports import (
    CHECKPOINT_FILE,
    EVENTS_FILE,
    HASHES_FILE,
    open_export,
    read_saved_checkpoints,
    write_hashes,
)
from placet.domain.core.signatures import Signer
from placet.services.audit.verification import verify_ledger_source
from support.audits import edit_event_field, find_event_index, ledgers, verify_leaves

LEAVES = list(ledgers.generate_leaves(100))
DURATION_EDIT = find_event_index(LEAVES, "node-settled", 10), "data.report.duration_ms", 1


@pytest.fixture(scope="module")
def valid_export(tmp_path_factory):
    directory = ledgers.write_ledger_export(tmp_path_factory.mktemp("honest"), LEAVES)
    write_hashes(directory)
    return directory


def verify_with_leaves(valid_export, directory, leaves, *files):
    for name in (CHECKPOINT_FILE, *files):
        (directory / name).write_bytes((valid_export / name).read_bytes())
    (directory / EVENTS_FILE).write_bytes(b"".join(leaf + b"\n" for leaf in leaves))
    return verify_ledger_source(open_export(directory), ledgers.VERIFIER_KEY)


@st.composite
def tamperings(draw):
    index = draw(st.integers(1, len(LEAVES) - 2))
    before, leaf, after = LEAVES[:index], LEAVES[index], LEAVES[index + 1 :]
    offset = draw(st.integers(0, len(leaf) - 1))
    flipped = leaf[:offset] + bytes([leaf[offset] ^ 1]) + leaf[offset + 1 :]
    changes = [
        [*before, flipped, *after],
        [*before, *after],
        [*before, LEAVES[0], leaf, *after],
        [*before, after[0], leaf, *after[1:]],
        before,
    ]
    return index, draw(st.sampled_from(changes))


@given(tampering=tamperings())
def test_edit_deletion_insertion_swap_or_truncation_is_located(
    valid_export, tmp_path_factory, tampering
):
    index, leaves = tampering
    directory = tmp_path_factory.mktemp("tampered")
    assert verify_with_leaves(valid_export, directory, leaves, HASHES_FILE).first_bad_event == index
    # A re-signed ledger passes check 6 but fails the comparison with an earlier export.
    assert verify_leaves(leaves, read_saved_checkpoints([valid_export])).first_bad_event == index


def test_event_after_the_checkpoint_is_reported_as_unsigned(valid_export, tmp_path):
    longer = list(ledgers.generate_leaves(300))
    [finding] = verify_with_leaves(valid_export, tmp_path, longer).problems
    assert (finding.index, finding.code) == (len(LEAVES), "unsigned")
    assert verify_leaves(longer, read_saved_checkpoints([valid_export])).passed


def test_leaf_hashes_are_ignored_unless_they_match_the_signed_root(valid_export, tmp_path):
    verify_with_leaves(valid_export, tmp_path, edit_event_field(LEAVES, *DURATION_EDIT))
    write_hashes(tmp_path)
    [finding] = verify_ledger_source(open_export(tmp_path), ledgers.VERIFIER_KEY).problems
    assert (finding.index, finding.through, finding.code) == (0, len(LEAVES) - 1, "altered")


def test_saved_checkpoints_narrow_the_range_of_a_rewrite(tmp_path):
    index = DURATION_EDIT[0]
    sizes = (5, index - 3, index + 4, len(LEAVES))
    checkpoints = read_saved_checkpoints(
        ledgers.write_ledger_export(tmp_path / str(size), LEAVES[:size]) for size in sizes
    )
    [finding] = verify_leaves(edit_event_field(LEAVES, *DURATION_EDIT), checkpoints).problems
    assert (finding.index, finding.through, finding.check) == (index - 3, index + 3, 8)


def test_checkpoint_signed_by_an_unknown_key_is_untrusted(tmp_path):
    unknown_signer = Signer(bytes([9]) * 32)
    [finding] = verify_leaves(LEAVES, signer=unknown_signer).problems
    assert (finding.check, finding.code) == (6, "checkpoint-untrusted")
    [finding] = verify_leaves(
        LEAVES,
        read_saved_checkpoints([ledgers.write_ledger_export(tmp_path, LEAVES, unknown_signer)]),
    ).problems
    assert (finding.check, finding.code) == (8, "checkpoint-untrusted")
