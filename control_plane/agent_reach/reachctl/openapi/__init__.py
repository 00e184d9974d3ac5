"""Makes agent documents of OpenAPI descriptions."""
