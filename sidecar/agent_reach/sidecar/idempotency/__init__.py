"""Idempotency keys: a claim in the store decides who runs a call, and that sidecar keeps the result."""
