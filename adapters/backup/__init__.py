"""The backup archive and its encryption."""
