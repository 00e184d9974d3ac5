"""An agent that serves the mesh's own `Agent` service."""

import contextlib
import json

import grpc

from agent_reach.v1 import agent_pb2, agent_pb2_grpc
from tests.harness.grpc_peer import running
from tests.sidecar.matrix.work import WorkFailed

STREAMS = True


@contextlib.asynccontextmanager
async def serve(work, name):
    class Agent:
        async def Invoke(self, request, context):
            try:
                result = await work.run(json.loads(request.payload), dict(context.invocation_metadata()))
            except WorkFailed as error:
                await context.abort(grpc.StatusCode.NOT_FOUND, str(error))
            return agent_pb2.InvokeResponse(result=json.dumps(result).encode())

        async def InvokeStream(self, request, context):
            async for value in work.count(json.loads(request.payload), dict(context.invocation_metadata())):
                yield agent_pb2.InvokeResponse(result=json.dumps(value).encode())

    async with running(lambda server: agent_pb2_grpc.add_AgentServicer_to_server(Agent(), server)) as port:
        capabilities = [
            {"name": "work", "description": "work"},
            {"name": "count", "description": "count", "grpc_method": "agent_reach.v1.Agent/InvokeStream"},
        ]
        yield {"name": name, "endpoint": f"grpc://127.0.0.1:{port}", "capabilities": capabilities}
