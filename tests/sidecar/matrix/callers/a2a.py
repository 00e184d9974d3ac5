import contextlib

from a2a.helpers import get_data_parts, get_message_text
from a2a.types import TaskState
from a2a.utils.errors import A2AError

from agent_reach.errors import AgentError, ReachError
from tests.harness.a2a_peer import client_of, request
from tests.sidecar.matrix.callers.send import headers_for

STREAMS = True


async def responses(sidecar, agent, capability, payload, **options):
    async with client_of(sidecar, agent, **options) as client:
        sending = client.send_message(request({"data": payload}, metadata={"capability": capability}))
        try:
            async with contextlib.aclosing(sending):
                async for response in sending:
                    yield response
        except A2AError as error:
            raise ReachError.from_problem(error.data | {"status": int(error.data["status"])}) from None


async def call(sidecar, agent, capability, payload, *, timeout=None, key=None, context=None):
    headers = headers_for(key, context) | ({"Reach-Timeout-Ms": f"{timeout * 1000:.0f}"} if timeout else {})
    (response,) = [one async for one in responses(sidecar, agent, capability, payload, headers=headers)]
    task = response.task
    if task.status.state == TaskState.TASK_STATE_FAILED:
        raise AgentError("The task failed.", outcome="finished", reply=get_message_text(task.status.message))
    values = get_data_parts([*response.message.parts, *(p for one in task.artifacts for p in one.parts)])
    return values[0] if len(values) == 1 else values


async def stream(sidecar, agent, capability, payload):
    async with contextlib.aclosing(responses(sidecar, agent, capability, payload, streaming=True)) as events:
        async for event in events:
            for value in get_data_parts(event.artifact_update.artifact.parts):
                yield value
