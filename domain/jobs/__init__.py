"""The job aggregate: its commands, events, state and deciders."""
