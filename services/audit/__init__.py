"""Verifying, replaying, exporting and reporting on a ledger."""
