"""A host's encrypted content store."""
