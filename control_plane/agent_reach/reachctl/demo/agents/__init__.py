"""The sample agents. Each is a program of its own, which finds its sidecar through REACH_URL."""
