"""An agent: its capabilities, the server for their handlers, and its registration."""

from __future__ import annotations

import contextlib
import inspect
import logging
import ssl
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, overload

from agent_reach._call_context import CURRENT
from agent_reach._client.operations import SidecarEndpoint
from agent_reach._node.dispatch import Handler
from agent_reach._node.lifetime import LIFETIME
from agent_reach._node.listener import ANY_PORT, Listener
from agent_reach._node.registration import Registration
from agent_reach._node.signature import Signature
from agent_reach.errors import InvalidRequest, NotFound, Unavailable
from agent_reach.model.agent import AGENT, Agent, AgentCapability, Effects, HealthCheck, Schema
from agent_reach.model.codec import Reader
from agent_reach.model.names import near_names, suggestion
from agent_reach.model.values import codec_for
from agent_reach.queues.connection import Login

log = logging.getLogger("agent_reach")

F = TypeVar("F", bound=Callable[..., Any])

_CAPABILITY = Reader(AgentCapability, "capability")
# Core NATS cannot say who subscribes, so the sidecar has to ask.
_NATS_CHECK = {"interval_seconds": 2}


class AgentNode:
    """One instance of an agent. The options are those of the agent document.

    With no `endpoint` it takes a free loopback port. `gateway_url` is its sidecar: by default `REACH_URL`,
    else http://127.0.0.1:8899. `drain_seconds` is how long `stop()` waits for running calls.

    With a `nats://` or `amqp(s)://` endpoint it consumes from that broker, as the user and password in
    `broker_login`, with `broker_tls`. The sidecar logs in by itself, with the `credential` that is named.
    """

    def __init__(
        self,
        name: str,
        *,
        description: str = "",
        namespace: str | None = None,
        endpoint: str | None = None,
        agent_id: str | None = None,
        version: str = "",
        weight: int = 10,
        quality_score: float | None = None,
        metadata: Mapping[str, Any] | None = None,
        health_check: HealthCheck | Mapping[str, Any] | None = None,
        schemas: Mapping[str, Schema] | None = None,
        credential: str | None = None,
        broker_login: tuple[str, str] | None = None,
        broker_tls: ssl.SSLContext | None = None,
        gateway_url: str | None = None,
        drain_seconds: float = 25,
    ) -> None:
        self.name, self._drain_seconds = name, drain_seconds
        self.endpoint = self._given_endpoint = endpoint or "http://127.0.0.1:0/invoke"
        self._any_port = bool(ANY_PORT.search(self.endpoint))
        self._sidecar = SidecarEndpoint(gateway_url)
        username, password = broker_login or (None, None)
        self._login = Login(username, password, broker_tls)
        self._document: dict[str, Any] = {
            "name": name,
            "description": description,
            "namespace": namespace or "",
            "agent_id": agent_id or "",
            "version": version,
            "weight": weight,
            "quality_score": quality_score,
            "metadata": dict(metadata or {}),
            "health_check": health_check,
            "credential": credential,
            "schemas": dict(schemas or {}),
            "ephemeral": self._any_port,
        }
        self._capabilities: dict[str, AgentCapability] = {}
        self._handlers: dict[str, Handler] = {}
        self._listener: Listener | None = None
        self._registration: Registration | None = None
        self._change_lock, self._stop_lock = threading.Lock(), threading.RLock()
        # Reading the document now makes a bad option fail where it was written.
        self._health_path = (self._agent({}).health_check or HealthCheck()).path

    @property
    def registered(self) -> Agent | None:
        """The document as the sidecar stored it, with `namespace` and `agent_id`; None unless started."""
        return self._registration.stored if self._registration else None

    @overload
    def capability(self, name: F, /) -> F: ...

    @overload
    def capability(
        self,
        name: str | None = None,
        description: str | None = None,
        *,
        examples: Sequence[str] = (),
        tags: Sequence[str] = (),
        effects: Effects = "unsafe",
        input_schema: Schema | str | type | None = None,
        output_schema: Schema | str | type | None = None,
        priority: int = 0,
        timeout: float | str | None = None,
    ) -> Callable[[F], F]: ...

    def capability(self, name: Any = None, description: str | None = None, **options: Any) -> Any:
        """Offers the decorated function: plain, async, or a generator of either kind, which streams.

        The name defaults to the function's, the description to its docstring, and the input schema to
        what its type hints say. After `start()`, it returns once the capability is routable.
        """
        if callable(name):
            return self.capability()(name)

        def decorate(function: F) -> F:
            source = getattr(function, "func", function)  # a partial's own docstring describes `partial`
            fields = options | {
                "name": name or getattr(source, "__name__", ""),
                "description": description or inspect.getdoc(source) or "",
            }
            for key in ("input_schema", "output_schema"):
                if isinstance(fields.get(key), type):
                    fields[key] = codec_for(fields[key]).schema
            declared = fields.get("input_schema")
            schema = self._document["schemas"].get(declared) if isinstance(declared, str) else declared
            signature = Signature(function, fields["name"], schema if isinstance(schema, dict) else None)
            if declared is None:
                fields["input_schema"] = signature.schema
            self._add(_CAPABILITY.from_builtins(fields), Handler(function, signature))
            return function

        return decorate

    def register_capability(self, capability: AgentCapability) -> None:
        """Declares a capability of an agent that serves `endpoint` itself."""
        self._add(_CAPABILITY.from_builtins(capability), None)

    def remove_capability(self, name: str) -> None:
        """After `start()`, it returns once the sidecar no longer routes to it. Running calls finish."""
        with self._change_lock:
            if name not in self._capabilities:
                near = near_names(name, self._capabilities)
                raise NotFound(f"`{self.name}` has no capability `{name}`.{suggestion(near)}", near=near)
            self._publish({other: kept for other, kept in self._capabilities.items() if other != name})
            del self._capabilities[name]
            self._handlers.pop(name, None)

    def start(self) -> AgentNode:
        """Serves and registers, and returns once the agent can be called.

        It waits for as long as the sidecar is down, and raises a permanent refusal. The process then stays
        alive until `stop()`, Ctrl-C or SIGTERM.
        """
        with self._change_lock:
            if self._registration:
                return self
            if self._capabilities and not self._handlers and self._any_port:
                raise InvalidRequest(
                    f"`{self.name}` has no handlers, so give the `endpoint` that serves its capabilities."
                )
            self._registration = Registration(self._sidecar)
            LIFETIME.hold(self.stop)
            try:
                if self._handlers or self._any_port:
                    self._listen()
                elif not self._capabilities:
                    # Handlers may follow. If the endpoint cannot be ours, the agent serves it itself.
                    with contextlib.suppress(Unavailable, InvalidRequest):
                        self._listen()
                self._publish(self._capabilities)
            except BaseException:
                self._shut_down()
                raise
        return self

    def stop(self) -> None:
        """Deregisters, lets running calls finish, and stops serving. The node can be started again."""
        if CURRENT.get() is None:
            self._shut_down()
        else:  # a handler cannot wait for its own call to finish
            threading.Thread(target=self._shut_down, name="agent-reach-stop").start()

    def __enter__(self) -> AgentNode:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _shut_down(self) -> None:
        with self._stop_lock:
            if self._registration is None:
                return
            deadline = time.monotonic() + self._drain_seconds
            self._registration.withdraw(self._drain_seconds)
            if self._listener:
                self._listener.close(max(0, deadline - time.monotonic()))
            self._listener, self._registration, self.endpoint = None, None, self._given_endpoint
            LIFETIME.release(self.stop)

    def _add(self, capability: AgentCapability, handler: Handler | None) -> None:
        name = capability.name
        with self._change_lock:
            previous = self._handlers.get(name)
            if handler:
                self._handlers[name] = handler  # first, as calls may come before the sidecar's answer does
            try:
                if self._registration:
                    if handler and not self._listener:
                        self._listen()
                    self._publish(self._capabilities | {name: capability})
            except BaseException:
                if previous:
                    self._handlers[name] = previous
                else:
                    self._handlers.pop(name, None)
                raise
            self._capabilities[name] = capability

    def _listen(self) -> None:
        self._listener = Listener(self._given_endpoint, self._handlers, self._health_path, self._login)
        self.endpoint = self._listener.endpoint
        if self.endpoint.startswith("nats:") and not self._document["health_check"]:
            self._document["health_check"] = _NATS_CHECK

    def _publish(self, capabilities: Mapping[str, AgentCapability]) -> None:
        if registration := self._registration:
            if self._listener and (unserved := sorted(capabilities.keys() - self._handlers.keys())):
                log.warning("Calls to %s will fail: give each a handler with @node.capability", unserved)
            registration.publish(self._agent(capabilities))

    def _agent(self, capabilities: Mapping[str, AgentCapability]) -> Agent:
        endpoint = ANY_PORT.sub("", self.endpoint, count=1)  # a document cannot name port 0
        return AGENT.from_builtins(
            self._document | {"endpoint": endpoint, "capabilities": [*capabilities.values()]}
        )
