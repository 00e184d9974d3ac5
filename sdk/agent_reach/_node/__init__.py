"""The parts of `AgentNode`."""
