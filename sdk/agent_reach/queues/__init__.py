"""Calls over a message broker: what a sidecar and an SDK consumer share. See docs/protocols/queues.md."""
