"""Temporal workflows: order, waiting and timers. No I/O and no rules."""
