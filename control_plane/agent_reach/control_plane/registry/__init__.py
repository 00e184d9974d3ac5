"""The registry of agents and sidecars, their liveness, and the routes that each sidecar is sent."""
