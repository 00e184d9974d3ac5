"""What a caller sends to its sidecar, and what comes back."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from agent_reach.model.codec import Document
from agent_reach.model.duration import Duration

Priority = Annotated[int, Meta(ge=0, le=10)] | Literal["low", "normal", "high"]


class CallContext(Document, frozen=True, omit_defaults=True):
    """All that crosses a hop besides the payload."""

    summary: Annotated[str | None, Meta(description="What the chain is about, in a few words.")] = None
    user: Annotated[str | None, Meta(description="For whom the work is done. Fixed by the root call.")] = None
    scopes: Annotated[list[str] | None, Meta(description="A nested call can only narrow these.")] = None
    fields: Annotated[dict[str, Any], Meta(description="Named values, added to the parent's.")] = {}


class ReachRequest(Document, kw_only=True, frozen=True, omit_defaults=True):
    """A call. Give an agent or a capability by name, a query in plain words, or both."""

    agent: Annotated[str | None, Meta(description="The agent's name, or one instance's id.")] = None
    capability: Annotated[str | None, Meta(description="The capability's name.")] = None
    target_capability: Annotated[str | None, Meta(description="Another spelling of `capability`.")] = None
    query: Annotated[str | None, Meta(description="What is wanted, in plain words.")] = None
    payload: Annotated[
        Any, Meta(description="The body that the agent gets. Left out, it comes from `query`.")
    ] = None
    namespace: Annotated[
        str | None, Meta(description="Where to look. Left out, the caller's own, then all that it may see.")
    ] = None
    tags: Annotated[list[str], Meta(description="Lift the capabilities that have them.")] = []
    timeout: Annotated[Duration | None, Meta(description="Seconds for the whole call, retries included.")] = (
        None
    )
    priority: Annotated[Priority | None, Meta(description="Its place among calls that wait for a slot.")] = (
        None
    )
    token_budget: Annotated[
        Annotated[int, Meta(ge=0, le=10**12)] | None, Meta(description="Lowers the chain's token budget.")
    ] = None
    context: Annotated[CallContext | None, Meta(description="What the agent may know of the call.")] = None
    broadcast: Annotated[
        bool | None,
        Meta(description="Ask the best few, and keep the most confident. Left out, as the policy says."),
    ] = None
    conversation: Annotated[
        str | None, Meta(description="From an earlier reply: goes on with the same instance.")
    ] = None
    fill: Annotated[bool, Meta(description="For a route: also show the payload that `query` would give.")] = (
        False
    )


class Usage(Struct, frozen=True):
    """Tokens, as the agent and `routing.llm` reported them."""

    input_tokens: int = 0
    output_tokens: int = 0


class ReachReply(Struct, kw_only=True, omit_defaults=True):
    """A call's result, and who gave it."""

    result: Annotated[Any, Meta(description="The agent's reply: its JSON, or else its text.")]
    agent: str
    instance: Annotated[str, Meta(description="The `agent_id` that answered.")]
    capability: str
    score: Annotated[float | None, Meta(description="For routes chosen by a query only.")] = None
    message_id: str
    trace_id: Annotated[str, Meta(description="The W3C trace id.")]
    context_lifecycle_id: Annotated[str, Meta(description="Shared by every call in the chain.")]
    usage: Usage
    replayed: Annotated[
        bool, Meta(description="This is the stored result of an earlier call with the same key.")
    ]
    conversation: Annotated[
        str | None, Meta(description="Set by agents that keep one, such as A2A agents.")
    ] = None
    input_required: Annotated[
        bool, Meta(description="The result is a question. Answer it in `conversation`.")
    ] = False
    payload: Annotated[Any, Meta(description="The arguments, if the mesh took them from the words.")] = None


class Task(Struct, kw_only=True, omit_defaults=True):
    """A call that goes on without its caller."""

    id: str
    status: Literal["running", "succeeded", "failed", "cancelled"]
    reply: Annotated[ReachReply | None, Meta(description="Set once it has succeeded.")] = None
    error: Annotated[dict[str, Any] | None, Meta(description="The problem, if it did not.")] = None


class Candidate(Struct, kw_only=True, omit_defaults=True):
    """A capability that was weighed for a request."""

    agent: str
    capability: str
    namespace: str
    score: Annotated[float, Meta(description="The similarity, lowered for failures and load.")]
    similarity: Annotated[float | None, Meta(description="How well the words fit, from 0 to 1.")] = None
    parts: Annotated[dict[str, float], Meta(description="What the score is made of.")] = field(
        default_factory=dict
    )
    rejected_reason: str | None = None


class Decision(Struct, kw_only=True):
    """Where a request would go, and why."""

    selected: Candidate | None
    candidates: Annotated[list[Candidate], Meta(description="Best first, also when none is selected.")]
    threshold: Annotated[float | None, Meta(description="The similarity needed to fit.")] = None
    refusal: Annotated[
        Literal["no_route", "ambiguous_route"] | None, Meta(description="Why none is selected.")
    ] = None
    confident: Annotated[bool, Meta(description="The best clearly fits, and clearly beats the rest.")] = True
    notes: Annotated[list[str], Meta(description="What else bore on the decision.")] = []
    payload: Annotated[
        Any, Meta(description="With `fill`: what `selected` would get, if the words give it.")
    ] = None
    missing: Annotated[list[str], Meta(description="With `fill`: the parameters that the words lack.")] = []
    needs_confirmation: Annotated[bool, Meta(description="With `fill`: the call would be held.")] = False
    usage: Annotated[Usage, Meta(description="What `routing.llm` spent on this decision.")] = Usage()


class Feedback(Document, kw_only=True, frozen=True):
    """A query, and where it should go."""

    query: str
    capability: Annotated[str | None, Meta(description="Null means that nothing should match.")]
    agent: Annotated[str | None, Meta(description="Left out, every agent that offers the capability.")] = None
    namespace: Annotated[str | None, Meta(description="The capability's, if several have it.")] = None


class StoredFeedback(Feedback, kw_only=True, frozen=True):
    """Feedback as the mesh keeps it."""

    id: str
    scope: Annotated[str, Meta(description="It bears on callers in this namespace and below.")]
    given_at: Annotated[float, Meta(description="Unix seconds.")]


class FeedbackList(Struct):
    """Feedback, newest first."""

    feedback: list[StoredFeedback]


class CallInfo(Struct, kw_only=True):
    """What an agent may know of the call that it is running."""

    task_id: Annotated[str, Meta(description="This call's message id.")]
    parent_task_id: Annotated[str | None, Meta(description="That of the call it was made in.")]
    context_lifecycle_id: str
    trace_id: str
    path: Annotated[list[str], Meta(description="The agents from the root to this one.")]
    route_score: Annotated[float | None, Meta(description="Set if a query chose this agent.")]
    summary: str | None
    user: str | None
    scopes: list[str]
    fields: dict[str, Any]
    priority: int
    time_left: Annotated[float, Meta(description="Seconds.")]
    tokens_left: int
    calls_left: int
