"""Finds the mesh that a command means, and talks to it."""
