"""One capability of one agent, with all that can be worked out before a call."""

from __future__ import annotations

from functools import cached_property

import msgspec

from agent_reach._servers.model.parameters import Parameters
from agent_reach._servers.model.policy import Policy
from agent_reach.errors import InvalidPayload
from agent_reach.model.agent import AgentCapability, PayloadMapping
from agent_reach.sidecar.base.worker_pool import parse_with, walk_with
from agent_reach.sidecar.payload.redact import Paths, paths_for, redact_body
from agent_reach.sidecar.payload.schemas import Mismatch, Validator, find_mismatch, validator_for
from agent_reach.sidecar.routing.instance import Instance
from agent_reach.sidecar.routing.retry import RetryBudget
from agent_reach.sidecar.routing.track_record import TrackRecord

Payload = tuple[bytes, bytes]  # a body and its content type


class _PayloadRules(msgspec.Struct):
    """How a payload is checked, mapped and redacted for a group of replicas."""

    validator: Validator | None
    mapping: PayloadMapping | None
    redactions: Paths
    instances: list[Instance]


class Target:
    def __init__(
        self,
        instances: list[Instance],
        capability: str,
        policy: Policy,
        retries: RetryBudget,
        track_record: TrackRecord,
    ) -> None:
        """`capability` is empty for an agent that declares none."""
        self.instances, self.capability, self.retries = instances, capability, retries
        self.track_record = track_record
        self.namespace, self.agent = instances[0].agent.namespace, instances[0].agent.name
        self.qualified_name = f"{self.namespace}/{self.agent}"
        self.policy = policy.for_target(self.namespace, self.agent, capability)
        self.payload_redactions = paths_for(self.policy.redact, "payload")
        self.context_redactions = paths_for(self.policy.redact, "context")

        # Replicas differ during an upgrade, so each setting takes the more careful value.
        self.declared: list[AgentCapability] = [i.capabilities[capability] for i in instances if capability]
        self.repeatable = bool(self.declared) and all(c.effects != "unsafe" for c in self.declared)
        self.read_only = bool(self.declared) and all(c.effects == "read_only" for c in self.declared)
        self.priority = max((c.priority for c in self.declared), default=0)
        declared_timeout = max((c.timeout or 0 for c in self.declared), default=0)
        self.process_timeout = float(declared_timeout or self.policy.timeout.process)
        self.has_own_timeout = self.process_timeout != policy.timeout.process

        by_schema: dict[object, _PayloadRules] = {}
        for instance in instances:
            validator = mapping = None
            if capability:
                declared = instance.capabilities[capability]
                validator = validator_for(instance.agent.schema(declared.input_schema), checks_dates=True)
                mapping = declared.mapping
            key = validator, msgspec.json.encode(mapping)
            rules = by_schema.setdefault(key, _PayloadRules(validator, mapping, self.payload_redactions, []))
            rules.instances.append(instance)
        self._rules = list(by_schema.values())
        if self.payload_redactions:
            self._redact_under_both_names()

    @cached_property
    def parameters(self) -> Parameters:
        """Where replicas differ, these are from the one that is least able to take a plain query."""
        each = (Parameters.of(i.agent, c) for i, c in zip(self.instances, self.declared, strict=False))
        return min(each, key=lambda one: (one.takes_words, not one.needs_arguments), default=Parameters(None))

    @property
    def speaks_a2a(self) -> bool:
        return all(instance.agent.endpoint.lower().startswith("a2a+") for instance in self.instances)

    async def accepting(
        self, body: bytes, content_type: bytes
    ) -> tuple[list[Instance], dict[Instance, Payload]]:
        """The instances that the payload fits, and what each gets where mapping or redaction changes it.

        Raises `InvalidPayload` if there are none.
        """
        accepted: list[Instance] = []
        changed: dict[Instance, Payload] = {}
        for rules in self._rules:
            validator, mapping, redactions = rules.validator, rules.mapping, rules.redactions
            mismatch = await parse_with(find_mismatch, body, validator) if validator and not mapping else None
            if mapping or mismatch:
                from agent_reach.sidecar.payload.mapping.fit import fit

                fitted = await walk_with(
                    fit, body, content_type, validator, mapping or PayloadMapping(), redactions
                )
                if isinstance(fitted, Mismatch):
                    mismatch = fitted
                    continue
                changed |= dict.fromkeys(rules.instances, fitted)
            elif redactions:
                redacted = await parse_with(redact_body, body, content_type, redactions)
                changed |= dict.fromkeys(rules.instances, redacted)
            accepted += rules.instances
        if not accepted:
            assert mismatch
            raise InvalidPayload(
                f"The payload does not match the input schema of `{self}`: {mismatch}. "
                f"`reachctl describe {self.agent}` shows the schema.",
                field=mismatch.field,
                agent=self.agent,
                capability=self.capability,
            )
        return accepted, changed

    def _redact_under_both_names(self) -> None:
        """Adds the names that other replicas' mappings give to redacted fields, for proxied queries too."""
        named = self.payload_redactions
        for mapping in filter(None, (rules.mapping for rules in self._rules)):
            from agent_reach.sidecar.payload.mapping.declared import after_renames, before_renames

            both = (*after_renames(named, mapping), *before_renames(named, mapping))
            self.payload_redactions += both
            for rules in self._rules:
                if not rules.mapping or rules.mapping.rename != mapping.rename:
                    rules.redactions += both

    def __str__(self) -> str:
        return f"{self.agent}/{self.capability}" if self.capability else self.agent
