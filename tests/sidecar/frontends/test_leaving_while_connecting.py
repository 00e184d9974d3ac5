import asyncio
from unittest import mock

import pytest

from agent_reach.model.agent import Agent
from agent_reach.sidecar.adapters.rest.adapter import RestAdapter
from agent_reach.sidecar.base.config import Config
from tests.harness.http_agent import HttpAgent


async def test_a_connection_made_for_a_caller_that_has_left_goes_to_the_pool():
    call = mock.Mock(
        **{"sending.side_effect": asyncio.CancelledError, "capability.policy.timeout.connect": 20}
    )
    with HttpAgent() as agent:
        adapter = RestAdapter(Agent(name="a", endpoint=agent.endpoint), Config())
        with pytest.raises(asyncio.CancelledError):
            await adapter.exchange(call, b"", b"")
        adapter.pool.take_idle().transport.close()
        await adapter.aclose()
    assert agent.requests == []
