"""The agents that this sidecar delivers to: registration, health and concurrency limits."""
