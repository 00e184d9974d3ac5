"""The methods that a set of descriptors defines, and the capabilities that they make."""

from __future__ import annotations

import graphlib
import re
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from google.protobuf import descriptor_pool
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet, MethodOptions
from google.protobuf.message import DecodeError

from agent_reach.model.agent import AgentCapability, Effects
from agent_reach.model.names import near_names, suggestion
from agent_reach.sidecar.adapters.grpc.json_schema import schema_of

if TYPE_CHECKING:
    from google.protobuf.descriptor import MethodDescriptor

AGENT_SERVICE = "agent_reach.v1.Agent"

_EFFECTS: dict[int, Effects] = {
    MethodOptions.NO_SIDE_EFFECTS: "read_only",
    MethodOptions.IDEMPOTENT: "idempotent",
}
_INFRASTRUCTURE_PREFIXES = ("grpc.health.", "grpc.reflection.", "grpc.channelz.")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")


def is_application_service(service: str) -> bool:
    return service != AGENT_SERVICE and not service.startswith(_INFRASTRUCTURE_PREFIXES)


class Catalog:
    """Raises `ValueError` for descriptors that cannot be used. Without `services`, it has all of theirs."""

    def __init__(self, descriptor_set: bytes, services: list[str] | None = None) -> None:
        self.source = descriptor_set, services
        self.pool = descriptor_pool.DescriptorPool()
        self._methods: dict[str, MethodDescriptor] = {}
        self._comments: dict[str, str] = {}
        try:
            files = {file.name: file for file in FileDescriptorSet.FromString(descriptor_set).file}
            imports = {name: file.dependency for name, file in files.items()}
            for name in graphlib.TopologicalSorter(imports).static_order():
                if name not in files:
                    raise ValueError(f"{name} is imported, but not included")
                self.pool.AddSerializedFile(files[name].SerializeToString())
                self._comments.update(_comments_in(files[name]))
                for service in self.pool.FindFileByName(name).services_by_name.values():
                    if services is None or service.full_name in services:
                        self._methods |= {f"{service.full_name}/{one.name}": one for one in service.methods}
        except (DecodeError, TypeError, IndexError) as error:
            raise ValueError(error) from None

    def __reduce__(self) -> tuple[type[Catalog], tuple[bytes, list[str] | None]]:
        return Catalog, self.source

    def method(self, name: str) -> MethodDescriptor:
        """Raises `ValueError` unless it can be called."""
        method = self._methods.get(name)
        if method is None:
            hint = suggestion(near_names(name, self._methods)) or " Write it as package.Service/Method."
            raise ValueError(f"There is no gRPC method `{name}`.{hint}")
        if method.client_streaming:
            raise ValueError(f"`{name}` takes a stream, and a call has one payload. Use another method.")
        return method

    def capabilities(self) -> list[AgentCapability]:
        callable_methods = {
            path: method
            for path, method in sorted(self._methods.items())
            if is_application_service(method.containing_service.full_name) and not method.client_streaming
        }
        name_counts = Counter(method.name for method in callable_methods.values())
        return [
            AgentCapability(
                name=method.name if name_counts[method.name] == 1 else method.full_name,
                description=self._comments.get(method.full_name)
                or f"{_words(method.name).capitalize()} ({_words(method.containing_service.name)})",
                effects=_EFFECTS.get(method.GetOptions().idempotency_level, "unsafe"),
                input_schema=schema_of(method.input_type, self._comments),
                grpc_method=path,
            )
            for path, method in callable_methods.items()
        ]


def _words(name: str) -> str:
    return " ".join(_WORD.findall(name)).lower()


def _comments_in(file: FileDescriptorProto) -> Iterator[tuple[str, str]]:
    """By full name. A location's path alternates field numbers and indexes, down from the file."""
    for location in file.source_code_info.location:
        comment = " ".join((location.leading_comments or location.trailing_comments).split())
        if not comment or len(location.path) % 2:
            continue
        node, names = file, [file.package]
        for number, index in zip(location.path[::2], location.path[1::2], strict=True):
            field = node.DESCRIPTOR.fields_by_number.get(number)
            if not (field and field.is_repeated and field.message_type):
                break
            node = getattr(node, field.name)[index]
            names.append(getattr(node, "name", ""))
        else:
            yield ".".join(filter(None, names)), comment
