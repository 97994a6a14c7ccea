"""The event store in Postgres, and its projections."""
