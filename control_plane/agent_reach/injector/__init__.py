"""Adds the sidecar to Kubernetes pods, as a webhook or offline."""
