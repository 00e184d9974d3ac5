"""Reaches gRPC agents: the mesh's own `Agent` service, and any other by its descriptors."""
