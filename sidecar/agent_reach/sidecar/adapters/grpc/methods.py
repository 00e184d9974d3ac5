"""The two kinds of method: those of the mesh's `Agent` service, and those that descriptors define."""

from __future__ import annotations

from google.protobuf.message import DecodeError

from agent_reach.errors import InvalidResponse
from agent_reach.http.message import JSON
from agent_reach.model.limits import has_more_values
from agent_reach.sidecar.adapters.grpc.catalog import AGENT_SERVICE, Catalog
from agent_reach.sidecar.adapters.grpc.transcoding import from_protobuf, has_more_fields, to_protobuf
from agent_reach.sidecar.base.worker_pool import parse_with, run_in_worker
from agent_reach.sidecar.link.messages import Call, Reply
from agent_reach.v1 import agent_pb2

INVOKE = f"{AGENT_SERVICE}/Invoke"

# Transcoding visits each value in Python. This many take about as long as starting a worker does.
_MAX_VALUES_INLINE = 50_000
_MAX_BYTES_COUNTED = 2 << 20  # counting unpacks the message, which can grow it thirtyfold


class MeshMethod:
    def __init__(self, *, streams: bool) -> None:
        self.streams = streams

    async def request(self, call: Call) -> bytes:
        return agent_pb2.InvokeRequest(
            capability=call.capability, payload=call.body, content_type=call.content_type.decode("latin-1")
        ).SerializeToString()

    async def reply(self, wire: bytes) -> Reply:
        try:
            response = agent_pb2.InvokeResponse.FromString(wire)
        except DecodeError:
            raise InvalidResponse("The reply is not an InvokeResponse. Build it from agent.proto.") from None
        return Reply(
            200,
            response.content_type.encode() or JSON,
            response.result,
            input_tokens=response.input_tokens,
            output_tokens=response.output_tokens,
        )


class DescribedMethod:
    def __init__(self, catalog: Catalog, name: str) -> None:
        self.streams: bool = catalog.method(name).server_streaming
        self._catalog, self._name = catalog, name

    async def request(self, call: Call) -> bytes:
        heavy = has_more_values(call.body, _MAX_VALUES_INLINE, b",")
        return await (run_in_worker if heavy else parse_with)(
            to_protobuf, call.body, self._catalog, self._name
        )

    async def reply(self, wire: bytes) -> Reply:
        kind = self._catalog.method(self._name).output_type
        if len(wire) > _MAX_BYTES_COUNTED or (
            len(wire) > _MAX_VALUES_INLINE and has_more_fields(_MAX_VALUES_INLINE, wire, kind)
        ):
            return Reply(200, JSON, await run_in_worker(from_protobuf, wire, self._catalog, self._name))
        return Reply(200, JSON, from_protobuf(wire, self._catalog, self._name))


Method = MeshMethod | DescribedMethod

MESH_METHODS = {INVOKE: MeshMethod(streams=False), f"{INVOKE}Stream": MeshMethod(streams=True)}
