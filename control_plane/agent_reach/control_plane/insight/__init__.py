"""Shows the mesh's traffic. Sidecars keep it, and are asked only when somebody looks."""
