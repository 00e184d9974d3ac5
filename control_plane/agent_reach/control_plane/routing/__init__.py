"""Semantic routing: which capability a request in plain words is for."""
