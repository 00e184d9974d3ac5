"""The documents and rules that the SDK, the sidecar and the control plane share."""
