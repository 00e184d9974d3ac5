"""Finds which part of a call's path is broken. Imported only when asked for."""
