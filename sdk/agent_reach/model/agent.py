"""The agent document: who an agent is, where it listens and what it can do."""

from __future__ import annotations

from collections import Counter
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from msgspec import Meta, Struct, structs

from agent_reach.errors import TooLarge
from agent_reach.model.codec import Document, Reader, only_if_set
from agent_reach.model.duration import Duration
from agent_reach.model.limits import MAX_AGENT_VALUES, MAX_CAPABILITIES
from agent_reach.model.names import check_name, check_namespace, near_names, suggestion, within

Effects = Literal["unsafe", "idempotent", "read_only"]
Status = Literal["healthy", "unhealthy", "suspect"]
Schema = dict[str, Any]


class HttpTemplate(Document, kw_only=True, frozen=True):
    """How a REST capability is called, in place of `POST endpoint`. `{field}` is a field of the payload."""

    method: Annotated[
        Literal["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"], Meta(description="The method.")
    ] = "POST"
    path: Annotated[str, Meta(description="Added to the endpoint, such as `/invoices/{id}?lang={lang}`.")] = (
        ""
    )
    headers: Annotated[dict[str, str], Meta(description="More headers. Put secrets in a credential.")] = {}
    body: Annotated[
        str | None,
        Meta(description="The field that is the body. Left out, the fields that were not used are."),
    ] = None


class PayloadMapping(Document, kw_only=True, frozen=True):
    """Changes made to a payload before it is checked against the input schema."""

    rename: Annotated[
        dict[str, str], Meta(description="The caller's field to the agent's, as dotted paths.")
    ] = {}
    defaults: Annotated[dict[str, Any], Meta(description="Values for fields that are left out.")] = {}
    timezone: Annotated[str, Meta(description="The IANA zone of a date or time that states none.")] = "UTC"


class AgentCapability(Document, kw_only=True, frozen=True):
    """One thing that an agent can do."""

    name: Annotated[str, Meta(description="Unique within the agent; any script.")]
    description: Annotated[
        str, Meta(description="What it does, in plain words. Queries are matched to this.")
    ]
    examples: Annotated[list[str], Meta(description="Requests that it should get.")] = []
    tags: Annotated[list[str], Meta(description="For exact lookup, and to lift it in routing.")] = []
    effects: Annotated[Effects, Meta(description="Whether it is safe to run more than once.")] = "unsafe"
    input_schema: Annotated[
        Schema | str | None, Meta(description="A JSON Schema for the payload, or a name under `schemas`.")
    ] = None
    output_schema: Annotated[
        Schema | str | None, Meta(description="A JSON Schema for the result, or a name under `schemas`.")
    ] = None
    priority: Annotated[int, Meta(description="The higher wins a routing tie.")] = 0
    timeout: Annotated[Duration | None, Meta(description="Replaces the policy's `timeout.process`.")] = None
    mapping: Annotated[PayloadMapping | None, Meta(description="Renames and defaults for the payload.")] = (
        None
    )
    http: Annotated[HttpTemplate | None, Meta(description="For a REST service that has its own paths.")] = (
        None
    )
    grpc_method: Annotated[
        str | None, Meta(description="For a gRPC service that has its own methods: `package.Service/Method`.")
    ] = None

    def __post_init__(self) -> None:
        check_name("name", self.name, slash=True)
        if not self.description.strip():
            raise ValueError(f"`description` is empty: say in plain words what `{self.name}` does")


class HealthCheck(Document, kw_only=True, frozen=True):
    """An HTTP check, on top of the TCP check that every agent gets."""

    path: Annotated[str, Meta(pattern="^/", description="Must answer GET with a 2xx status.")] = "/health"
    interval_seconds: Annotated[float, Meta(ge=0.05, le=86400, description="Time between checks.")] = 30
    timeout_seconds: Annotated[float, Meta(gt=0, le=600, description="Time allowed for a check.")] = 3


class Agent(Document, kw_only=True, frozen=True):
    """One instance of an agent."""

    name: Annotated[str, Meta(description="Shared by replicas; any script.")]
    endpoint: Annotated[
        str,
        Meta(description="Where its sidecar reaches it. The scheme picks the protocol."),
    ]
    description: Annotated[
        str, Meta(description="What the agent is for. It helps words find its capabilities.")
    ] = ""
    agent_id: Annotated[
        str,
        Meta(description="This instance. Left out, it derives from sidecar, namespace, name and endpoint."),
    ] = ""
    namespace: Annotated[
        str,
        Meta(description="Any depth, such as `finance/eu`. Left out, the sidecar's scope, else `default`."),
    ] = ""
    version: Annotated[str, Meta(description="Free text, shown in listings.")] = ""
    weight: Annotated[int, Meta(ge=0, le=1_000_000, description="Its share of calls among replicas.")] = 10
    quality_score: Annotated[
        Annotated[float, Meta(ge=0, le=1)] | None, Meta(description="A weak prior, until there is history.")
    ] = None
    metadata: Annotated[dict[str, Any], Meta(description="Yours; the mesh only stores it.")] = {}
    health_check: Annotated[HealthCheck | None, Meta(description="Left out, TCP only.")] = None
    credential: Annotated[
        str | None, Meta(description="The name of one that the sidecar's operator declared.")
    ] = None
    descriptor_set: Annotated[
        bytes | None,
        Meta(description="For a gRPC service with no reflection: its FileDescriptorSet, in base64."),
    ] = None
    ephemeral: Annotated[
        bool, Meta(description="Remove it, rather than mark it unhealthy, once its port stops answering.")
    ] = False
    capabilities: Annotated[list[AgentCapability], Meta(description="What it can do.")] = []
    schemas: Annotated[dict[str, Schema], Meta(description="Schemas that capabilities name.")] = {}

    def __post_init__(self) -> None:
        check_name("name", self.name)
        if self.agent_id:
            check_name("agent_id", self.agent_id)
        if self.namespace:
            check_namespace("namespace", self.namespace)
        _check_endpoint(self.endpoint)
        self._check_capabilities()

    @property
    def key(self) -> str:
        """The instance's mesh-wide key."""
        return f"{self.namespace}/{self.agent_id}"

    @property
    def public(self) -> Agent:
        """A copy without the endpoint's query, which may hold a secret. NATS's only names a stream."""
        bare, asks, _ = self.endpoint.partition("?")
        return structs.replace(self, endpoint=bare) if asks and urlsplit(bare).scheme != "nats" else self

    def to_send(self) -> Agent:
        return only_if_set(self, "description")

    def schema(self, declared: Schema | str | None) -> Schema | None:
        return self.schemas[declared] if isinstance(declared, str) else declared

    def matches(
        self, *, agent_id: str = "", name: str = "", namespace: str = "", capability: str = "", tag: str = ""
    ) -> bool:
        """Exact lookup: every filter that is given must hold."""
        if agent_id not in ("", self.agent_id) or name not in ("", self.name):
            return False
        offered = (capability in ("", c.name) and (not tag or tag in c.tags) for c in self.capabilities)
        return within(self.namespace, namespace) and (not (capability or tag) or any(offered))

    def _check_capabilities(self) -> None:
        if len(self.capabilities) > MAX_CAPABILITIES:
            raise TooLarge(
                f"An agent has a limit of {MAX_CAPABILITIES:,} capabilities. Split it into several."
            )
        for name, count in Counter(capability.name for capability in self.capabilities).most_common(1):
            if count > 1:
                raise ValueError(f"`capabilities` has {count} named `{name}`: give each its own name")
        for capability in self.capabilities:
            for declared in (capability.input_schema, capability.output_schema):
                if isinstance(declared, str) and declared not in self.schemas:
                    hint = suggestion(near_names(declared, self.schemas)).rstrip("?")
                    raise ValueError(
                        f"`{capability.name}` names `{declared}`, which `schemas` lacks.{hint}".rstrip(".")
                    )


class ListedAgent(Agent, kw_only=True, frozen=True, forbid_unknown_fields=False):
    """An instance as a listing shows it."""

    status: Annotated[
        Status, Meta(description="`suspect` means that its sidecar is silent, so its health is not known.")
    ]
    sidecar: Annotated[str, Meta(description="The id of the sidecar that hosts it.")]

    @classmethod
    def of(cls, agent: Agent, *, healthy: bool, suspect: bool, sidecar: str) -> ListedAgent:
        status: Status = "unhealthy" if not healthy else "suspect" if suspect else "healthy"
        return cls(**structs.asdict(agent), status=status, sidecar=sidecar)


class AgentList(Struct):
    agents: Annotated[list[ListedAgent], Meta(description="One entry an instance.")]


def _check_endpoint(endpoint: str) -> None:
    try:
        url = urlsplit(endpoint)
        well_formed = (
            url.scheme and (url.hostname or "").encode("idna") and url.port != 0 and endpoint.isprintable()
        )
    except ValueError:
        well_formed = False
    if "@" in endpoint.partition("//")[2].partition("/")[0]:
        raise ValueError("`endpoint` cannot hold a user or password, since every caller can read it")
    if not well_formed:
        raise ValueError(
            f"`endpoint` must be a URL such as http://127.0.0.1:9011/invoke, got {endpoint!r:.100}"
        )


AGENT = Reader(Agent, "agent document", max_values=MAX_AGENT_VALUES)
