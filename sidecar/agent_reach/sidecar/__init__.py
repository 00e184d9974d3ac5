"""The sidecar: the local API, and the two halves of every call."""
