"""`placet demo`, and its fake provider."""
