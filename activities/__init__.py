"""Temporal activities, one module for each workflow."""
