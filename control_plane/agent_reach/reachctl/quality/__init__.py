"""Measures and checks how well capabilities are written."""
