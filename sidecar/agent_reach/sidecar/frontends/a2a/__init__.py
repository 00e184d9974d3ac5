"""Serves any agent as an A2A agent."""
