"""Gathers traffic totals and recent calls on demand, from the sidecars that store them."""
