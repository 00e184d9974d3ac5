"""Agent-Reach: offer capabilities to a mesh of agents, and call other agents through it."""

import importlib
import pkgutil
from typing import TYPE_CHECKING

from agent_reach.errors import (
    AgentError,
    AmbiguousRoute,
    BudgetExceeded,
    CircuitOpen,
    ConfirmationRequired,
    Conflict,
    DeadlineExceeded,
    Forbidden,
    InProgress,
    InvalidPayload,
    InvalidRequest,
    InvalidResponse,
    KeyReused,
    LoopDetected,
    NoRoute,
    NotFound,
    OutcomeUnknown,
    Overloaded,
    ReachError,
    ResultUnavailable,
    TooLarge,
    Unavailable,
    Unreachable,
)

# The sidecar and the control plane add their subpackages from other source roots.
__path__ = pkgutil.extend_path(__path__, __name__)

if TYPE_CHECKING:
    from agent_reach._call_context import Call, Refusal, continue_call, current_call
    from agent_reach._node.agent_node import AgentNode
    from agent_reach.client import AsyncReachClient, ReachClient
    from agent_reach.model.agent import AgentCapability, HealthCheck
    from agent_reach.model.call import CallContext, ReachReply, ReachRequest
else:
    # Every program imports this package, and only agents need the SDK, so it loads on first use.
    _EXPORTS = {
        "_call_context": ("Call", "Refusal", "continue_call", "current_call"),
        "_node.agent_node": ("AgentNode",),
        "client": ("AsyncReachClient", "ReachClient"),
        "model.agent": ("AgentCapability", "HealthCheck"),
        "model.call": ("CallContext", "ReachReply", "ReachRequest"),
    }

    def __getattr__(name):
        for module, names in _EXPORTS.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(f"{__name__}.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "AgentCapability",
    "AgentError",
    "AgentNode",
    "AmbiguousRoute",
    "AsyncReachClient",
    "BudgetExceeded",
    "Call",
    "CallContext",
    "CircuitOpen",
    "ConfirmationRequired",
    "Conflict",
    "DeadlineExceeded",
    "Forbidden",
    "HealthCheck",
    "InProgress",
    "InvalidPayload",
    "InvalidRequest",
    "InvalidResponse",
    "KeyReused",
    "LoopDetected",
    "NoRoute",
    "NotFound",
    "OutcomeUnknown",
    "Overloaded",
    "ReachClient",
    "ReachError",
    "ReachReply",
    "ReachRequest",
    "Refusal",
    "ResultUnavailable",
    "TooLarge",
    "Unavailable",
    "Unreachable",
    "continue_call",
    "current_call",
]
