"""Labelled queries: checking them, storing them, and deciding which apply to a caller."""
