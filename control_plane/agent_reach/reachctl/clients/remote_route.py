"""Routes with no sidecar at hand: the control plane matches, and the ranking is done here."""

from collections.abc import Iterable
from functools import cache, cached_property

from agent_reach._servers.model.policy import Policy
from agent_reach._servers.rpc.feedback import from_messages, to_messages
from agent_reach._servers.rpc.matches import decide_from
from agent_reach.control_plane.routing.cold_start import cold_start_options
from agent_reach.model.call import Decision, Feedback, ReachRequest, StoredFeedback
from agent_reach.reachctl.clients.control import WAIT_FOR_MODEL, ControlClient
from agent_reach.v1 import routing_pb2 as pb


class RemoteRouter:
    """Answers as a sidecar that has just started would: only sidecars learn recent success and load."""

    def __init__(self, control: ControlClient) -> None:
        self._control = control
        self.agents = control.agents
        self._instances_named = cache(lambda name: control.agents(name=name))

    def route(self, request: ReachRequest) -> Decision:
        asked = pb.MatchRequest(
            query=request.query or "",
            namespace=request.namespace or "",
            agent=request.agent or "",
            tags=request.tags,
        )
        answer = self._control.match(asked, request.timeout or WAIT_FOR_MODEL)
        names = {match.agent for match in answer.matches}
        matched = [agent for name in names for agent in self._instances_named(name)]
        return decide_from(asked, answer, cold_start_options(matched, self._policy))

    def add_feedback(self, feedback: Iterable[Feedback]) -> list[StoredFeedback]:
        return from_messages(self._control.add_feedback(to_messages(feedback)).feedback)

    def list_feedback(self) -> list[StoredFeedback]:
        return from_messages(self._control.list_feedback().feedback)

    def undo_feedback(self, *ids: str) -> list[StoredFeedback]:
        return from_messages(self._control.remove_feedback(ids).feedback)

    @cached_property
    def _policy(self) -> Policy:
        return self._control.policy_or_defaults()
