"""Value types, events and streams shared by all domain packages."""
