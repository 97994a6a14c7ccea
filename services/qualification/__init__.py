"""Benchmarking and admitting local models."""
