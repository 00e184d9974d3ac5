"""Prints things for people."""
