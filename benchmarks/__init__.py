"""Benchmarks of real processes on loopback. Run them with `make bench`."""
