"""Routes with no sidecar at hand: the control plane matches, and the ranking is done here."""

from collections.abc import Callable, Iterable
from functools import cached_property

from agent_reach.control_plane.routing.untried import untried_options
from agent_reach.model.call import Decision, Feedback, ReachRequest, StoredFeedback
from agent_reach.model.ranking import Option
from agent_reach.reachctl.control_client import WAIT_FOR_MODEL, ControlClient
from agent_reach.rpc.feedback import from_messages, to_messages
from agent_reach.rpc.matches import decide_from
from agent_reach.v1 import routing_pb2 as pb


class RemoteRouter:
    """Answers as a sidecar that has just started would: only sidecars learn recent success and load."""

    def __init__(self, control: ControlClient) -> None:
        self._control = control
        self.agents = control.agents

    def route(self, request: ReachRequest) -> Decision:
        asked = pb.MatchRequest(
            query=request.query or "",
            namespace=request.namespace or "",
            agent=request.agent or "",
            tags=request.tags,
        )
        return decide_from(asked, self._control.match(asked, request.timeout or WAIT_FOR_MODEL), self._option)

    def add_feedback(self, feedback: Iterable[Feedback]) -> list[StoredFeedback]:
        return from_messages(self._control.add_feedback(to_messages(feedback)).feedback)

    def list_feedback(self) -> list[StoredFeedback]:
        return from_messages(self._control.list_feedback().feedback)

    def undo_feedback(self, *ids: str) -> list[StoredFeedback]:
        return from_messages(self._control.remove_feedback(ids).feedback)

    @cached_property
    def _option(self) -> Callable[[pb.CapabilityMatch], Option]:
        return untried_options(self.agents(), self._control.policy_or_defaults())
