"""Labelled queries: checking them, storing them, and deciding which bear on a caller."""
