"""Signing checkpoints, and proving events against them."""
