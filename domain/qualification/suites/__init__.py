"""The built-in suites, generated from fixed seeds. All of their data is synthetic."""
