"""Answers the messages that arrive on a link, and gives each call to the pipeline."""

from __future__ import annotations

import asyncio
import logging
import time
from dataclasses import dataclass

from agent_reach._servers.model.identity import SidecarIdentity
from agent_reach.errors import Outcome, ReachError
from agent_reach.sidecar.base.timers import Timers
from agent_reach.sidecar.context.accounts import answer_for_account
from agent_reach.sidecar.context.deadline import timed_out
from agent_reach.sidecar.context.ledger import Ledger
from agent_reach.sidecar.hosting.hosted_agent import HostedAgent
from agent_reach.sidecar.idempotency.deduplicator import Deduplicator
from agent_reach.sidecar.inbound.pipeline import Inbound
from agent_reach.sidecar.link.execution import Execution
from agent_reach.sidecar.link.messages import AccountQuery, Call, Charge, Fetch, Reply, Settle
from agent_reach.sidecar.routing.table import RouteTable

log = logging.getLogger(__name__)


@dataclass(eq=False, repr=False)
class PeerService:
    pipeline: Inbound
    hosted: dict[str, HostedAgent]
    table: RouteTable
    ledger: Ledger
    deduplicator: Deduplicator
    timers: Timers

    async def serve(self, peer: SidecarIdentity, call: Call, execution: Execution) -> None:
        """Runs one call from a sidecar that the link has authenticated, and always answers it."""
        arrived = time.monotonic()
        # The caller enforces its own deadline. This one bounds work that goes on without it.
        self.timers.add(arrived + call.chain_left, execution, Execution.expire)
        try:
            reply = await self.pipeline.run(peer, call, execution, arrived)
        except ReachError as error:
            reply = Reply.of(error)
        except asyncio.CancelledError:
            if not execution.expired:
                return
            outcome: Outcome = "unknown" if execution.sent else "not_started"
            reply = Reply.of(timed_out(call.instance, "chain_total", call.chain_left, outcome))
        except Exception:
            log.exception("A call to `%s` failed inside the sidecar", call.instance)
            reply = Reply.of(
                ReachError("An internal error in the agent's sidecar; see its log.", outcome="unknown")
            )
        finally:
            self.timers.cancel(execution)
        execution.finish(reply)

    async def fetch(self, peer: SidecarIdentity, fetch: Fetch, execution: Execution) -> None:
        execution.finish(await self.deduplicator.answer(peer, fetch))

    def is_visible(self, peer: SidecarIdentity, key: str) -> bool:
        """Whether any caller behind that sidecar may use the instance, and so may know of it."""
        agent, policy = self.hosted[key].agent, self.table.policy
        return any(
            policy.allows(caller, agent.namespace, capability)
            for caller in policy.callers_within(peer.scope)
            for capability in ("", *(declared.name for declared in agent.capabilities))
        )

    def answer(self, message: Charge | Settle | AccountQuery) -> Reply | None:
        return answer_for_account(self.ledger, message)
