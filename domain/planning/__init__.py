"""Eligibility, exact cost and ranking of complete execution trees."""
