"""A grpcio server for billing.proto, which knows nothing of the mesh."""

import contextlib
import functools
import subprocess
import sys
import tempfile
from pathlib import Path

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from grpc_reflection.v1alpha import reflection


@functools.cache
def descriptor_set():
    with tempfile.NamedTemporaryFile() as out:
        flags = [f"-I{Path(__file__).parent}", "--include_imports", "--include_source_info", f"-o{out.name}"]
        subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *flags, "billing.proto"], check=True)
        return out.read()


def pool_of(descriptors):
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(descriptors).file:
        pool.Add(file)
    return pool


@contextlib.asynccontextmanager
async def running(attach, port=0, credentials=None):
    """Gives the port of a server to which `attach` has added its services."""
    server = grpc.aio.server(options=[("grpc.max_receive_message_length", -1)])
    attach(server)
    address = f"127.0.0.1:{port}"
    port = server.add_secure_port(address, credentials) if credentials else server.add_insecure_port(address)
    await server.start()
    try:
        yield port
    finally:
        await server.stop(None)


def service(name, *, reflects=True, descriptors=None, **behaviours):
    """An `attach` for `running`. A behaviour returns or yields messages, or their fields."""
    pool = pool_of(descriptors or descriptor_set())
    handlers = {}
    for method_name, behaviour in behaviours.items():
        method = pool.FindServiceByName(name).methods_by_name[method_name]
        takes, gives = map(message_factory.GetMessageClass, (method.input_type, method.output_type))
        kind = "unary_stream" if method.server_streaming else "unary_unary"
        handlers[method_name] = getattr(grpc, f"{kind}_rpc_method_handler")(
            behaviour, takes.FromString, functools.partial(_serialize, gives)
        )

    def attach(server):
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(name, handlers)])
        if reflects:
            reflection.enable_server_reflection([name, reflection.SERVICE_NAME], server, pool)

    return attach


def _serialize(kind, value):
    return (kind(**value) if isinstance(value, dict) else value).SerializeToString()


async def echo(request, _context):
    return request
