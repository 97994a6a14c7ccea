"""Parsers for a batch's input file."""
