"""Benchmarks, verdicts and admission of a local model on one host, for each category."""
