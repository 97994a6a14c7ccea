"""Benchmarks that compare Placet with its peers, in one run on one machine."""
