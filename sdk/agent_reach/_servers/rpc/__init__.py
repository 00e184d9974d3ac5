"""What every party to the gRPC API needs: tokens, channels and errors. Needs grpcio."""
