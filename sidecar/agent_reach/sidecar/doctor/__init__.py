"""Finds the broken leg of a call. Imported only when asked for."""
