"""Settings, `placet.yaml` and the other files that users write."""
