"""Copies the store to a file and back, while the mesh runs."""
