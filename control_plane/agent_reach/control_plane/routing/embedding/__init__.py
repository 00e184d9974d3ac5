"""Downloads, converts and runs the embedding models."""
