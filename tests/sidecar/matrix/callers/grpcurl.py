"""Calls the gRPC front door with the real grpcurl, which learns the service by reflection."""

import asyncio
import base64
import contextlib
import json
import re

from agent_reach.errors import DeadlineExceeded, ReachError
from tests.harness.programs import program
from tests.sidecar.matrix.callers.send import headers_for

STREAMS = True


async def grpcurl(sidecar, method, request, *flags):
    """Yields each message. Raises the problem in the trailers."""
    command = [program("grpcurl"), "-plaintext", "-v", *flags, "-d", "@", sidecar.addresses["grpc"], method]
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *command, stdin=pipe, stdout=pipe, stderr=pipe, limit=1 << 25
    )
    try:
        process.stdin.write(json.dumps(request).encode())
        process.stdin.close()
        since_last = ""
        async for line in process.stdout:
            since_last += line.decode()
            if line in (b"}\n", b"{}\n") and "Response contents:" in since_last:
                yield json.loads(since_last.partition("Response contents:")[2])
                since_last = ""
        complaint = (await process.stderr.read()).decode()
        if problem := re.search(r"reach-problem-bin: (\S+)", since_last):
            raise ReachError.from_problem(json.loads(base64.b64decode(problem[1])))
        if "Code: DeadlineExceeded" in complaint:  # on a busy machine, grpcurl's own clock may win
            raise DeadlineExceeded(complaint)
        assert await process.wait() == 0, complaint
    finally:
        if process.returncode is None:
            process.kill()
        await process.communicate()


async def call(sidecar, agent, capability, payload, *, timeout=None, key=None, context=None):
    flags = [f"-rpc-header={name}: {value}" for name, value in headers_for(key, context).items()]
    flags += [f"-max-time={timeout + 0.3}"] if timeout else []  # its clock also runs during reflection
    request = {"agent": agent, "capability": capability, "payload": json.dumps(payload)}
    async with contextlib.aclosing(
        grpcurl(sidecar, "agent_reach.v1.Gateway/Send", request, *flags)
    ) as replies:
        (reply,) = [reply async for reply in replies]
    return json.loads(reply["result"])


async def stream(sidecar, agent, capability, payload):
    request = {"agent": agent, "capability": capability, "payload": json.dumps(payload)}
    async with contextlib.aclosing(grpcurl(sidecar, "agent_reach.v1.Gateway/SendStream", request)) as replies:
        async for reply in replies:
            if "result" in reply:
                yield json.loads(reply["result"])
