"""Local model runtimes."""
