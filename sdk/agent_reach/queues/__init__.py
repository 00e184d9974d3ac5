"""Calls over a message broker: what a sidecar and an SDK consumer share. See docs/reference/queues.md."""
