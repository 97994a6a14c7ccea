"""The Temporal client, workers and schedules."""
