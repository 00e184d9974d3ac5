"""Finds the mesh that a command is for, and talks to it."""
