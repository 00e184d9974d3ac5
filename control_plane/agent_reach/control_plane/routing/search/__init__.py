"""Ranks capabilities for a query. It does no I/O."""
