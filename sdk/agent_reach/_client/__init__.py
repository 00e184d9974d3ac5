"""The parts of `ReachClient` and `AsyncReachClient`."""
