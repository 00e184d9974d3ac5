"""The local API over gRPC. Only a sidecar with --grpc-port imports it."""
