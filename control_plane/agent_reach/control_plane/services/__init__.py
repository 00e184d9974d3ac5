"""The gRPC services: they check who is calling, and turn messages into calls on the rest."""
