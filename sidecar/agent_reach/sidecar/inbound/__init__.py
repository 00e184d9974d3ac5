"""The receiving half of a call. Start at `pipeline`."""
