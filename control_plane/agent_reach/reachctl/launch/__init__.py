"""Runs a mesh on this machine, for `up` and `demo`."""
