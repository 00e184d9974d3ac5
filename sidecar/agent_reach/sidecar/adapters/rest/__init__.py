"""Delivers calls to HTTP services."""
