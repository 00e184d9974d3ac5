"""Routing accuracy, refusal, time and memory, beside semantic-router."""
