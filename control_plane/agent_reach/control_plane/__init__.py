"""The control plane: keeps the registry and the policy, pushes routes, and matches queries."""
