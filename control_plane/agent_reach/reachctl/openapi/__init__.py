"""Builds agent documents from OpenAPI descriptions."""
