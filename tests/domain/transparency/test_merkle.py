import json
from base64 import b64decode
from functools import cache
from hashlib import sha256
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from placet.domain.transparency import merkle
from placet.domain.transparency.merkle import Frontier, hash_leaf, is_consistent, is_included

VECTORS = Path(__file__).parents[4] / "shared" / "vectors"
LEAVES = [b"event %d" % index for index in range(2600)]
HASHES = list(map(hash_leaf, LEAVES))
fast_settings = settings(derandomize=True, deadline=None, database=None, max_examples=60)
sizes = st.integers(1, len(LEAVES))


def find_split_index(start, stop):
    width = 1
    while width * 2 < stop - start:
        width *= 2
    return start + width


@cache
def compute_reference_root(start, stop):
    if stop - start == 1:
        return sha256(b"\x00" + LEAVES[start]).digest()
    middle = find_split_index(start, stop)
    return sha256(
        b"\x01" + compute_reference_root(start, middle) + compute_reference_root(middle, stop)
    ).digest()


def build_reference_inclusion_proof(index, start, stop):
    if stop - start == 1:
        return []
    middle = find_split_index(start, stop)
    if index < middle:
        return [
            *build_reference_inclusion_proof(index, start, middle),
            compute_reference_root(middle, stop),
        ]
    return [
        *build_reference_inclusion_proof(index, middle, stop),
        compute_reference_root(start, middle),
    ]


def build_reference_consistency_proof(old_size, start, stop):
    if old_size == stop:
        return [compute_reference_root(start, stop)] if start else []
    middle = find_split_index(start, stop)
    if old_size <= middle:
        return [
            *build_reference_consistency_proof(old_size, start, middle),
            compute_reference_root(middle, stop),
        ]
    return [
        *build_reference_consistency_proof(old_size, middle, stop),
        compute_reference_root(start, middle),
    ]


@cache
def compute_stored_nodes():
    completed = {}
    Frontier().extend_hashed(HASHES, completed)
    return completed


def fetch_hashes(nodes):
    """Return node hashes as storage does: look up large nodes, and recompute small ones."""
    small_nodes = [node for node in nodes if node.level < merkle.STORED_LEVEL]
    assert sum(len(node.leaves) for node in small_nodes) < 512
    return compute_stored_nodes() | {
        node: merkle.compute_root(HASHES[i] for i in node.leaves) for node in small_nodes
    }


def generate_corrupted_proofs(proof):
    yield [*proof, merkle.EMPTY_ROOT]
    for position in range(len(proof)):
        yield [*proof[:position], *proof[position + 1 :]]
        yield [*proof[:position], merkle.EMPTY_ROOT, *proof[position + 1 :]]


def check_proofs(index, size):
    root = compute_reference_root(0, size)
    proof = merkle.build_inclusion_proof(
        index, size, fetch_hashes(merkle.list_inclusion_nodes(index, size))
    )
    assert proof == build_reference_inclusion_proof(index, 0, size)
    assert is_included(hash_leaf(LEAVES[index]), index, size, root, proof)
    assert not is_included(hash_leaf(b"edited"), index, size, root, proof)
    assert not is_included(hash_leaf(LEAVES[index]), index + 1, size, root, proof)
    for corrupted in generate_corrupted_proofs(proof):
        assert not is_included(hash_leaf(LEAVES[index]), index, size, root, corrupted)

    old_size = index + 1
    proof = merkle.build_consistency_proof(
        old_size, size, fetch_hashes(merkle.list_consistency_nodes(old_size, size))
    )
    assert proof == build_reference_consistency_proof(old_size, 0, size)
    assert is_consistent(old_size, compute_reference_root(0, old_size), size, root, proof)
    assert not is_consistent(old_size, hash_leaf(b"rewritten"), size, root, proof)
    for corrupted in generate_corrupted_proofs(proof):
        assert not is_consistent(
            old_size, compute_reference_root(0, old_size), size, root, corrupted
        )


def test_every_proof_in_a_small_tree_matches_rfc_6962_and_no_altered_proof_verifies():
    for size in range(1, 35):
        for index in range(size):
            check_proofs(index, size)


@fast_settings
@given(sizes, sizes)
def test_proofs_in_a_large_tree_need_only_stored_nodes_and_a_few_leaves(first, second):
    check_proofs(min(first, second) - 1, max(first, second))


@fast_settings
@given(st.lists(sizes, min_size=1, max_size=6))
def test_a_frontier_resumed_anywhere_gives_the_same_roots_and_nodes(stops):
    frontier, completed = Frontier(), {}
    for stop in sorted(stops):
        nodes = merkle.list_frontier_nodes(frontier.size)
        hashes = fetch_hashes(nodes)
        frontier = Frontier(frontier.size, [hashes[node] for node in nodes])
        frontier.extend_hashed(iter(HASHES[frontier.size : stop]), completed)
        assert (frontier.root, len(frontier.hashes)) == (
            compute_reference_root(0, stop),
            stop.bit_count(),
        )
    assert completed == {
        (level, position): compute_reference_root(position << level, (position + 1) << level)
        for level in range(merkle.STORED_LEVEL, 13)
        for position in range(frontier.size >> level)
    }


def test_empty_tree_root_is_the_hash_of_empty_input():
    assert merkle.compute_root([]) == sha256(b"").digest()


def test_frontier_with_the_wrong_hash_count_is_rejected():
    with pytest.raises(ValueError, match="one hash for each set bit"):
        Frontier(3, [merkle.EMPTY_ROOT])


def load_vectors(name):
    if not VECTORS.is_dir():
        pytest.skip("the RFC 6962 vectors are not available")
    cases = [json.loads(line) for line in (VECTORS / name).read_text().splitlines()]
    assert {case["wantErr"] for case in cases} == {True, False}
    return [
        (case, [b64decode(encoded_hash) for encoded_hash in case["proof"] or []]) for case in cases
    ]


def test_the_published_inclusion_vectors_pass():
    for case, proof in load_vectors("rfc6962-inclusion.jsonl"):
        leaf, root = b64decode(case["leafHash"]), b64decode(case["root"])
        verified = is_included(leaf, case["leafIdx"], case["treeSize"], root, proof)
        assert verified is not case["wantErr"], case


def test_the_published_consistency_vectors_pass():
    for case, proof in load_vectors("rfc6962-consistency.jsonl"):
        old_root, root = b64decode(case["root1"]), b64decode(case["root2"])
        verified = is_consistent(case["size1"], old_root, case["size2"], root, proof)
        assert verified is not case["wantErr"], case
