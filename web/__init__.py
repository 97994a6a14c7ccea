"""The HTTP API, the OpenAI-compatible endpoint and the console."""
