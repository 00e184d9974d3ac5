"""The policy: one document that sets routing, timeouts, retries and access for the whole mesh."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, field
from msgspec.structs import replace

from agent_reach.errors import InvalidRequest
from agent_reach.model.codec import Document, Reader, only_if_set, to_builtins
from agent_reach.model.duration import Duration
from agent_reach.model.names import check_namespace, within

Share = Annotated[float, Meta(ge=0, le=1)]
Count = Annotated[int, Meta(ge=1, le=10**12)]
Whole = Annotated[int, Meta(ge=0, le=10**12)]
Level = Annotated[int, Meta(ge=0, le=10)]
Section = dict[str, Any]
QuotaName = Literal["instances", "capabilities", "stored_bytes", "sidecars", "searches"]


def _seconds(default: float) -> Any:
    return field(default_factory=lambda: Duration(default))


class Weights(Document, frozen=True):
    similarity: Annotated[Share, Meta(description="How well the words fit.")] = 0.5
    success: Annotated[Share, Meta(description="The agent's recent success rate.")] = 0.3
    load: Annotated[Share, Meta(description="How idle the agent is.")] = 0.2

    def __post_init__(self) -> None:
        if not self.similarity + self.success + self.load:
            raise ValueError("at least one weight must be above 0")


class Llm(Document, frozen=True):
    base_url: Annotated[
        str, Meta(pattern="^https?://", description="An OpenAI-style API, such as `http://llm:8080/v1`.")
    ]
    model: Annotated[str, Meta(description="The model to ask for.")]
    api_key_env: Annotated[
        str | None, Meta(description="The control plane's variable that holds the key.")
    ] = None
    timeout: Annotated[Duration, Meta(description="After this, the decision is made without it.")] = _seconds(
        30
    )
    max_tokens: Annotated[
        Count | None, Meta(description="The most that one answer may spend, thinking included.")
    ] = None
    extra_body: Annotated[
        Section, Meta(description="More members for each request, for one vendor. `null` leaves one out.")
    ] = {}
    examples: Annotated[
        bool, Meta(description="Whether it writes examples for capabilities that have none.")
    ] = True

    def __post_init__(self) -> None:
        for name in ("model", "messages", "tools", "stream"):
            if name in (self.extra_body or ()):
                raise ValueError(f"`extra_body` cannot set `{name}`, which the mesh sets itself")


class Routing(Document, frozen=True):
    strategy: Annotated[Literal["semantic_ranking"], Meta(description="How queries are routed.")] = (
        "semantic_ranking"
    )
    recall_k: Annotated[int, Meta(ge=1, le=1000, description="Candidates weighed for a query.")] = 20
    top_k: Annotated[int, Meta(ge=1, le=1000, description="Candidates in a refusal or a broadcast.")] = 3
    min_score: Annotated[
        Literal["auto"] | Share, Meta(description="The similarity below which a capability does not fit.")
    ] = "auto"
    fallback: Annotated[
        Literal["refuse", "discovery_broadcast"], Meta(description="What happens when confidence is low.")
    ] = "refuse"
    weights: Annotated[Weights, Meta(description="The blend that settles a close call.")] = field(
        default_factory=Weights
    )
    model: Annotated[
        str | None, Meta(description="A hub name or a folder, in place of the default model.")
    ] = None
    llm: Annotated[
        Llm | None, Meta(description="A model that fills arguments and settles close calls. It sees queries.")
    ] = None
    confirm: Annotated[
        Literal["changes", "never"],
        Meta(description="Whether a call that would change something on a reading of words is held."),
    ] = "changes"


class Timeouts(Document, frozen=True):
    connect: Annotated[Duration, Meta(description="To open a connection to a sidecar or an agent.")] = (
        _seconds(3)
    )
    process: Annotated[
        Duration, Meta(description="For one attempt. A capability's or a call's own timeout replaces it.")
    ] = _seconds(30)
    chain_total: Annotated[Duration, Meta(description="For a root call and all that it causes.")] = _seconds(
        120
    )


class RetryPolicy(Document, frozen=True):
    max_attempts: Annotated[int, Meta(ge=1, le=100, description="Attempts in all, the first included.")] = 3
    backoff_base_ms: Annotated[Whole, Meta(description="The wait before an instance is tried again.")] = 500
    backoff_multiplier: Annotated[float, Meta(ge=1, le=100, description="How the wait grows.")] = 2.0
    max_backoff_ms: Annotated[Whole, Meta(description="The longest wait.")] = 8000
    retryable_codes: Annotated[
        tuple[Annotated[int, Meta(ge=400, le=599)], ...],
        Meta(description="An agent's statuses that are retried, where the capability is safe to repeat."),
    ] = (408, 429, 502, 503, 504)


class CircuitBreaker(Document, frozen=True):
    failure_threshold: Annotated[
        Count, Meta(description="Failures in a row that open an instance's breaker.")
    ] = 5
    window: Annotated[Duration, Meta(description="How long a failure counts.")] = _seconds(60)
    recovery: Annotated[Duration, Meta(description="How long it stays open before one probe.")] = _seconds(30)


class Concurrency(Document, frozen=True):
    max_inflight: Annotated[Count, Meta(description="Calls that one instance runs at once.")] = 50
    max_queued: Annotated[Whole, Meta(description="Calls that may wait for one instance.")] = 1000
    queue_wait: Annotated[Duration, Meta(description="The longest that a call waits for a slot.")] = _seconds(
        10
    )


class Priorities(Document, frozen=True):
    low: Annotated[Level, Meta(description="What `priority: low` means.")] = 0
    normal: Annotated[Level, Meta(description="What `priority: normal` means; the default.")] = 5
    high: Annotated[Level, Meta(description="What `priority: high` means.")] = 10


class ChainLimits(Document, frozen=True):
    allow_reentry: Annotated[bool, Meta(description="Whether a chain may return to an agent.")] = False
    max_depth: Annotated[Count, Meta(description="Agents along one branch.")] = 8
    max_calls: Annotated[Count, Meta(description="Calls in the whole tree.")] = 256
    token_budget: Annotated[Count, Meta(description="No call starts once the tree has spent this.")] = 200_000


class Parser(Document, frozen=True):
    extract_from_markdown: Annotated[bool, Meta(description="Take JSON out of code fences in a reply.")] = (
        True
    )
    mode: Annotated[
        Literal["auto", "strict_json"],
        Meta(description="`strict_json` takes a reply only if it is JSON alone."),
    ] = "auto"
    schema_validation: Annotated[bool, Meta(description="Check results against `output_schema`.")] = True


class Quotas(Document, frozen=True):
    """What each top-level namespace may use, together with those below it."""

    instances: Annotated[Whole, Meta(description="Registered instances.")] = 50_000
    capabilities: Annotated[Whole, Meta(description="Capabilities, over all instances.")] = 250_000
    stored_bytes: Annotated[Whole, Meta(description="Agent documents and their vectors.")] = 1_500_000_000
    sidecars: Annotated[Whole, Meta(description="Sidecars whose scope is in the namespace.")] = 20_000
    searches: Annotated[Whole, Meta(description="Queries that wait or run at one replica.")] = 512
    namespaces: Annotated[
        dict[str, dict[QuotaName, Whole]], Meta(description="Other limits for some top-level namespaces.")
    ] = {}

    def __post_init__(self) -> None:
        for namespace in self.namespaces:
            check_namespace("namespaces", namespace)
            if "/" in namespace:
                raise ValueError(f"quotas are for top-level namespaces, and `{namespace}` is not one")

    def limit(self, tenant: str, quota: str) -> int:
        own: Mapping[Any, int] = self.namespaces.get(tenant, {})
        return own[quota] if quota in own else int(getattr(self, quota))


class Grant(Document, frozen=True):
    source: Annotated[str, Meta(description="The callers' namespace, and those below it.")] = field(
        name="from"
    )
    to: Annotated[str, Meta(description="The namespace that they may call, and those below it.")]
    capabilities: Annotated[tuple[str, ...], Meta(description="None listed means all.")] = ()

    def __post_init__(self) -> None:
        check_namespace("from", self.source)
        check_namespace("to", self.to)


class ServiceAccountRule(Document, frozen=True):
    scope: Annotated[str | None, Meta(description="The mesh namespace that they get; null refuses them.")]
    namespace: Annotated[str, Meta(description="A Kubernetes namespace. Left out, any.")] = ""
    name: Annotated[str, Meta(description="A ServiceAccount in it. Left out, any.")] = ""

    def __post_init__(self) -> None:
        if self.scope is not None:
            check_namespace("scope", self.scope)
        if self.name and not self.namespace:
            raise ValueError(
                "`name` needs a `namespace`, or any team could make a ServiceAccount of that name"
            )


class Override(Document, frozen=True, omit_defaults=True):
    """Other settings for some targets. Each section gives only the keys that differ."""

    namespace: Annotated[str, Meta(description="The target's namespace, and those below it.")] = ""
    agent: Annotated[str, Meta(description="The target's name.")] = ""
    capability: Annotated[str, Meta(description="The capability called.")] = ""
    routing: Section = {}
    timeout: Section = {}
    retry_policy: Section = {}
    circuit_breaker: Section = {}
    concurrency: Section = {}
    priority: Section = {}
    chain: Section = {}
    parser: Section = {}
    redact: Annotated[tuple[str, ...], Meta(description="Removed as well as the mesh-wide paths.")] = ()

    def __post_init__(self) -> None:
        if self.namespace:
            check_namespace("namespace", self.namespace)
        elif not (self.agent or self.capability):
            raise ValueError("an override needs a `namespace`, an `agent` or a `capability` to apply to")
        if "model" in self.routing:
            raise ValueError("`routing.model` is one for the whole mesh and cannot be overridden")

    def applies_to(self, namespace: str, agent: str, capability: str) -> bool:
        return (
            within(namespace, self.namespace)
            and self.agent in ("", agent)
            and self.capability in ("", capability)
        )

    def narrow(self, settings: Section) -> Section:
        changes = {name: value for name, value in to_builtins(self).items() if isinstance(value, dict)}
        return _merge(settings, changes) | {"redact": [*settings["redact"], *self.redact]}


class Policy(Document, frozen=True, dict=True):
    routing: Routing = field(default_factory=Routing)
    timeout: Timeouts = field(default_factory=Timeouts)
    retry_policy: RetryPolicy = field(default_factory=RetryPolicy)
    circuit_breaker: CircuitBreaker = field(default_factory=CircuitBreaker)
    concurrency: Concurrency = field(default_factory=Concurrency)
    priority: Priorities = field(default_factory=Priorities)
    chain: ChainLimits = field(default_factory=ChainLimits)
    parser: Parser = field(default_factory=Parser)
    quotas: Quotas = field(default_factory=Quotas)
    namespace_isolation: Annotated[
        bool, Meta(description="A caller sees only its namespace, those below it, and grants.")
    ] = True
    grants: Annotated[tuple[Grant, ...], Meta(description="Exceptions to isolation.")] = ()
    service_accounts: Annotated[
        tuple[ServiceAccountRule, ...],
        Meta(description="Scopes for pods. The first match counts; with none, a pod gets its own namespace."),
    ] = ()
    redact: Annotated[
        tuple[Annotated[str, Meta(pattern=r"\A[^.]+(\.[^.]+)*\Z")], ...],
        Meta(description="Dotted paths of fields to remove from context, payloads and results."),
    ] = ()
    overrides: Annotated[
        tuple[Override, ...], Meta(description="The more specific wins, then the later.")
    ] = ()

    def __post_init__(self) -> None:
        self.__dict__["narrowed"] = {(): self}
        for index in range(len(self.overrides)):
            try:
                self._narrowed_by((index,))
            except InvalidRequest as error:
                place = f"overrides[{index}].{error.extra['field']}"
                detail = error.detail.replace(f"`{error.extra['field']}`", f"`{place}`", 1)
                raise InvalidRequest(detail, field=place) from None

    def for_target(self, namespace: str, agent: str = "", capability: str = "") -> Policy:
        """The settings for calls to one target, with the overrides that apply merged in."""
        applying = (i for i, o in enumerate(self.overrides) if o.applies_to(namespace, agent, capability))
        return self._narrowed_by(tuple(applying))

    def to_send(self) -> Policy:
        llm = self.routing.llm and only_if_set(self.routing.llm, "max_tokens", "extra_body", "examples")
        return replace(self, routing=only_if_set(replace(self.routing, llm=llm), "confirm"))

    def allows(self, caller_namespace: str, namespace: str, capability: str | None = None) -> bool:
        """Whether a caller may use `capability` in `namespace`; with None, any capability there."""
        if not self.namespace_isolation or within(namespace, caller_namespace):
            return True
        return any(
            within(caller_namespace, grant.source)
            and within(namespace, grant.to)
            and (capability is None or not grant.capabilities or capability in grant.capabilities)
            for grant in self.grants
        )

    def callers_within(self, scope: str) -> set[str]:
        """Namespaces whose combined access covers that of every caller within `scope`."""
        return {scope} | {grant.source for grant in self.grants if within(grant.source, scope)}

    def scope_of_service_account(self, namespace: str, name: str) -> str | None:
        """The scope that a ServiceAccount gets, or None if it may not join."""
        fitting = (
            r for r in self.service_accounts if r.namespace in ("", namespace) and r.name in ("", name)
        )
        return next((rule.scope for rule in fitting), namespace)

    def _narrowed_by(self, indexes: tuple[int, ...]) -> Policy:
        narrowed: dict[tuple[int, ...], Policy] = self.__dict__["narrowed"]
        if indexes not in narrowed:
            settings = to_builtins(replace(self, overrides=(), quotas=Quotas()))
            overrides = [self.overrides[index] for index in indexes]
            for override in sorted(
                overrides, key=lambda o: (bool(o.capability), bool(o.agent), len(o.namespace))
            ):
                settings = override.narrow(settings)
            narrowed[indexes] = POLICY.from_builtins(settings)
        return narrowed[indexes]


def _merge(base: Section, changes: Section) -> Section:
    return base | {
        name: _merge(base[name], value)
        if isinstance(value, dict) and isinstance(base.get(name), dict)
        else value
        for name, value in changes.items()
    }


POLICY = Reader(Policy, "policy")


def read_policy_file(path: Path) -> Policy:
    from agent_reach._servers.model.yaml_file import read_documents  # a sidecar need not load YAML

    return only_policy(read_documents(path, POLICY), str(path))


def only_policy(policies: list[Policy], source: str) -> Policy:
    if len(policies) != 1:
        raise InvalidRequest(
            f"{source} holds {len(policies)} documents, not one. For all defaults, write {{}}."
        )
    return policies[0]
