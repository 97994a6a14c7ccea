"""The Merkle tree, checkpoints, proofs and receipts."""
