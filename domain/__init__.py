"""All rules: frozen records, and pure functions that are handed the time."""
