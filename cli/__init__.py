"""The `placet` command-line interface."""
