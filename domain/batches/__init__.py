"""Batches: one job per row of a file, under a single approval."""
