"""Agent-Reach: offer capabilities to a mesh of agents, and call other agents through it."""

import pkgutil

# The sidecar and the control plane add their subpackages from other source roots.
__path__ = pkgutil.extend_path(__path__, __name__)
