"""Keeps semantic routing in step with the registry and the policy, off the event loop."""
