"""Use cases, with no HTTP framework and no Temporal."""
