"""Configuration, hosts, keys, admissions and consents."""
