"""Validates, converts, parses and redacts payloads and results."""
