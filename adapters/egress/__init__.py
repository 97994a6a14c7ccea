"""Connections that carry content off the device. Only the gate uses them."""
