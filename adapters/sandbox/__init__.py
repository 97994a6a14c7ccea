"""Process confinement."""
