"""All I/O, with no use cases."""
