"""Asks a server for the descriptors of its services."""

from __future__ import annotations

from collections.abc import Collection

import grpc
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest, ServerReflectionResponse

from agent_reach.sidecar.adapters.grpc.catalog import is_application_service

Metadata = tuple[tuple[str, str | bytes], ...]

_MAX_BYTES = 64 << 20


async def reflect(
    channel: grpc.aio.Channel, metadata: Metadata, wanted: Collection[str]
) -> tuple[bytes, list[str]] | None:
    """A FileDescriptorSet and its services: those `wanted`, else all. None if there is no reflection."""
    for version in ("v1", "v1alpha"):  # the two have the same messages
        try:
            return await _ReflectionClient(channel, metadata, version).describe(wanted)
        except grpc.aio.AioRpcError as error:
            if error.code() is not grpc.StatusCode.UNIMPLEMENTED:
                raise
    return None


class _ReflectionClient:
    def __init__(self, channel: grpc.aio.Channel, metadata: Metadata, version: str) -> None:
        self._metadata, self._size = metadata, 0
        self._files: dict[str, FileDescriptorProto] = {}
        self._described: set[str] = set()
        # Each request has its own stream, which on the wire is a unary call. In a real stream, grpc.aio
        # reports a write that loses the race with UNIMPLEMENTED as INTERNAL.
        self._method: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(
            f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo"
        )

    async def describe(self, wanted: Collection[str]) -> tuple[bytes, list[str]]:
        served = {one.name for one in (await self._request(list_services="*")).list_services_response.service}
        services = sorted(served.intersection(wanted) if wanted else filter(is_application_service, served))
        for service in services:
            if service not in self._described:
                await self._fetch(file_containing_symbol=service)
        files = [self._files[name] for name in sorted(self._files)]
        return FileDescriptorSet(file=files).SerializeToString(), services

    async def _fetch(self, **fields: str) -> None:
        sent = (await self._request(**fields)).file_descriptor_response.file_descriptor_proto
        new = [file for file in map(FileDescriptorProto.FromString, sent) if file.name not in self._files]
        self._files |= {file.name: file for file in new}
        for file in new:
            self._described |= {f"{file.package}.{service.name}" for service in file.service}
            for name in file.dependency:
                if name not in self._files:  # a server need not send a file's imports with it
                    await self._fetch(file_by_filename=name)

    async def _request(self, **fields: str) -> ServerReflectionResponse:
        request = ServerReflectionRequest(**fields).SerializeToString()
        answer = await self._method(request, metadata=self._metadata)
        self._size += len(answer)
        if self._size > _MAX_BYTES:
            raise ValueError(f"they are over the limit of {_MAX_BYTES >> 20} MiB")
        return ServerReflectionResponse.FromString(answer)
