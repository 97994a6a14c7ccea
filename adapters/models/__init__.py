"""The model library: downloads, conversion and digests."""
