"""JSON Schema validation in a subprocess, under a timeout."""
