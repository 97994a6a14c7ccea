"""Exports, temporary storage and subprocesses for audits."""
