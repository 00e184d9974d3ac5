"""What the sidecar tells of its calls. All of it is made from their records, off the request path."""
