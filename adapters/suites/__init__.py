"""Stored qualification suites and policies."""
