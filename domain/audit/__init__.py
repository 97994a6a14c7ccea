"""Verification, replay and reports that let an external auditor check the ledger."""
