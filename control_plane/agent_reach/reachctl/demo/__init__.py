"""A whole mesh with sample agents, which shows its work and checks it."""
