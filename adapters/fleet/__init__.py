"""The connection between an agent and control."""
