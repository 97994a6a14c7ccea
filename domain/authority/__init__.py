"""Authorization of egress and spending: API keys, challenges, consents, permits and budgets."""
