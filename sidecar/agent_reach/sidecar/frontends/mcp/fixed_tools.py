"""The three tools that reach the whole mesh, however large it is. Their words are written for a model."""

from __future__ import annotations

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw

from agent_reach.model.call import ReachRequest
from agent_reach.model.codec import Document, Reader
from agent_reach.sidecar.context.caller import Caller
from agent_reach.sidecar.frontends.interface import Mesh
from agent_reach.sidecar.frontends.mcp.catalog import described

INSTRUCTIONS = (
    "This server reaches a mesh of agents. Use `find` to search for a capability in plain words, "
    "`describe` to read its input schema, and `call` to run it."
)
_MAX_DESCRIBED = 20
_MAX_SUMMARY = 300
_UNSURE = "the closest, but not clearly the right one: judge by the descriptions"

_Namespace = Annotated[str, Meta(description="Where to look, such as finance/eu. Usually left out.")]


class Find(Document, kw_only=True, frozen=True):
    """Search the mesh's agents for capabilities that can do a task. Runs nothing. Returns the closest, best
    first. `selected` marks one that is very likely right; if none has it, nothing fits clearly, so
    read each `description` or reword the query. Then use `describe` to learn what to send."""

    query: Annotated[
        str, Meta(description="The task in a plain sentence, such as: refund a customer's invoice.")
    ]
    namespace: _Namespace = ""
    limit: Annotated[int, Meta(ge=1, le=20, description="The most capabilities to return.")] = 5


class Describe(Document, kw_only=True, frozen=True):
    """Read what an agent's capability does, its input and output schemas, and its `effects`: read_only,
    idempotent, or unsafe (running it twice does the work twice). Runs nothing. Use it before `call`."""

    agent: Annotated[str, Meta(min_length=1, description="The agent's name, as `find` gave it.")]
    capability: Annotated[str, Meta(description="Left out, all of the agent's capabilities.")] = ""
    namespace: _Namespace = ""


class Call(Document, kw_only=True, frozen=True):
    """Run an agent's capability, and get its `result`. Give `agent` and `capability` with a `payload`, or
    only a `query` to let the mesh choose. An error has a `detail` that says what to do, and an `outcome`:
    not_started is safe to try again; after finished or unknown the work may have been done, so do not
    repeat an unsafe call unless it has the same `idempotency_key`. After confirmation_required, check that
    its `proposal` is what the user wants, and call with that. If the reply has `input_required`,
    its result is a question: answer it by calling again with the reply's `conversation`."""

    agent: Annotated[str, Meta(description="The agent's name.")] = ""
    capability: Annotated[str, Meta(description="The capability's name.")] = ""
    payload: Annotated[
        Raw,
        Meta(
            description="The input, matching the `input_schema` that `describe` gives.",
            extra_json_schema={"type": "object"},
        ),
    ] = msgspec.field(default_factory=lambda: Raw(b"null"))
    query: Annotated[str, Meta(description="The task in plain words, if no capability is named.")] = ""
    namespace: _Namespace = ""
    timeout: Annotated[float, Meta(ge=0, le=86400, description="Seconds to wait. 0 is the mesh's limit.")] = 0
    idempotency_key: Annotated[
        str, Meta(description="A unique string. A repeat with it gets the first result, and runs nothing.")
    ] = ""
    conversation: Annotated[str, Meta(description="From an earlier reply, to go on with it.")] = ""


def _tool(kind: type[Document], *, read_only: bool) -> dict[str, Any]:
    schema = msgspec.json.schema_components([kind])[1][kind.__name__]
    return {
        "name": schema.pop("title").lower(),
        "description": " ".join(schema.pop("description").split()),
        "inputSchema": schema,
        "annotations": {"readOnlyHint": read_only, "idempotentHint": read_only},
    }


FIXED_TOOLS = [_tool(Find, read_only=True), _tool(Describe, read_only=True), _tool(Call, read_only=False)]
_FIND, _DESCRIBE = Reader(Find, "input"), Reader(Describe, "input")
CALL = Reader(Call, "input", wrapping=1)


async def find(mesh: Mesh, caller: Caller, arguments: bytes, namespace: str) -> dict[str, Any]:
    given = _FIND.from_json(arguments)
    request = ReachRequest(query=given.query, namespace=given.namespace or namespace or None)
    decision = await mesh.outbound.selector.explain(caller, request)
    selected, found = decision.selected if decision.confident else None, []
    for one in decision.candidates[: given.limit]:
        (target,) = mesh.lookup.find(caller.namespace, one.namespace, one.agent, one.capability)
        verdict = (
            {"selected": True} if one == selected else {"rejected_reason": one.rejected_reason or _UNSURE}
        )
        found.append(_summary(described(target)) | {"score": round(one.score, 3)} | verdict)
    return {"capabilities": found}


def describe(mesh: Mesh, caller: Caller, arguments: bytes, namespace: str) -> dict[str, Any]:
    given = _DESCRIBE.from_json(arguments)
    targets = mesh.lookup.find(
        caller.namespace, given.namespace or namespace or None, given.agent, given.capability or None
    )
    if len(targets) <= _MAX_DESCRIBED:
        return {"capabilities": [described(target) for target in targets]}
    return {
        "capabilities": [_summary(described(target)) for target in targets[:_MAX_DESCRIBED]],
        "note": f"These are {_MAX_DESCRIBED} of {len(targets)}. Use `find` for the others, "
        "and give `capability` for its schemas.",
    }


def _summary(about: dict[str, Any]) -> dict[str, Any]:
    names = {name: about[name] for name in ("namespace", "agent", "capability", "effects")}
    return names | {"description": about["description"][:_MAX_SUMMARY]}
