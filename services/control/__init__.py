"""Control's ledger session, registry and route cache."""
