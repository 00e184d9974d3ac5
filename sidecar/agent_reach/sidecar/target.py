"""One capability of one agent, with all that can be worked out before a call."""

from __future__ import annotations

from agent_reach.errors import InvalidPayload
from agent_reach.model.agent import AgentCapability
from agent_reach.model.policy import Policy
from agent_reach.sidecar.heavy import parse_with
from agent_reach.sidecar.instance import Instance
from agent_reach.sidecar.redact import paths_for
from agent_reach.sidecar.retry import RetryBudget
from agent_reach.sidecar.schemas import Validator, find_mismatch, validator_for
from agent_reach.sidecar.track_record import TrackRecord


class Target:
    def __init__(
        self,
        instances: list[Instance],
        capability: str,
        policy: Policy,
        retries: RetryBudget,
        record: TrackRecord,
    ) -> None:
        """`capability` is empty for an agent that declares none."""
        self.instances, self.capability, self.retries = instances, capability, retries
        self.record = record
        self.namespace, self.agent = instances[0].agent.namespace, instances[0].agent.name
        self.qualified_name = f"{self.namespace}/{self.agent}"
        self.policy = policy.for_target(self.namespace, self.agent, capability)
        self.payload_redactions = paths_for(self.policy.redact, "payload")
        self.context_redactions = paths_for(self.policy.redact, "context")

        # Replicas differ during an upgrade, so each setting takes the more careful value.
        self.declared: list[AgentCapability] = [i.capabilities[capability] for i in instances if capability]
        self.repeatable = bool(self.declared) and all(c.effects != "unsafe" for c in self.declared)
        self.priority = max((c.priority for c in self.declared), default=0)
        declared_timeout = max((c.timeout or 0 for c in self.declared), default=0)
        self.process_timeout = float(declared_timeout or self.policy.timeout.process)
        self.has_own_timeout = self.process_timeout != policy.timeout.process

        self._by_schema: dict[Validator | None, list[Instance]] = {}
        for instance in instances:
            schema = (
                instance.agent.schema(instance.capabilities[capability].input_schema) if capability else None
            )
            self._by_schema.setdefault(validator_for(schema), []).append(instance)

    async def accepting(self, payload: bytes) -> list[Instance]:
        """The instances whose input schema `payload` matches. Raises `InvalidPayload` if there are none."""
        accepted: list[Instance] = []
        for validator, instances in self._by_schema.items():
            mismatch = await parse_with(find_mismatch, payload, validator) if validator else None
            if mismatch is None:
                accepted += instances
        if mismatch and not accepted:
            raise InvalidPayload(
                f"The payload does not match the input schema of `{self}`: {mismatch}. "
                f"`reachctl describe {self.agent}` shows the schema.",
                field=mismatch.field,
                agent=self.agent,
                capability=self.capability,
            )
        return accepted

    def __str__(self) -> str:
        return f"{self.agent}/{self.capability}" if self.capability else self.agent
