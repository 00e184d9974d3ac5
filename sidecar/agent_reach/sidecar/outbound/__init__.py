"""The calling half of a call. Start at `pipeline`."""
