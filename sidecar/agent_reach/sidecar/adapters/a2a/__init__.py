"""Delivers calls to A2A agents."""
