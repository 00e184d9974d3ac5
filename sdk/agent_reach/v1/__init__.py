"""The gRPC API, generated from `proto/` by `make proto`."""
