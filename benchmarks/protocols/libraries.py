"""The official MCP and A2A libraries beside the sidecar's own wire types: load, CPU and fidelity.

Times are CPU time, so a busy machine changes them little.
"""

import subprocess
import sys
import time
import timeit
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

import mcp_types
import msgspec
from a2a.types import SendMessageResponse
from google.protobuf import json_format

from agent_reach.sidecar.adapters.mcp.tools import reply_to
from agent_reach.sidecar.protocols.a2a import wire as a2a_wire
from agent_reach.sidecar.protocols.mcp import wire as mcp_wire

_MODULES = (
    "agent_reach.sidecar.adapters.mcp.streamable_http",
    "mcp_types",
    "mcp.client.streamable_http",
    "agent_reach.sidecar.adapters.a2a.adapter",
    "a2a.types",
    "a2a.client",
)
_LOAD = """
import importlib, sys, time, psutil, agent_reach.sidecar.main
def used(): return time.process_time(), psutil.Process().memory_info().rss / 1e6
before = used()
importlib.import_module(sys.argv[1])
print(*(after - start for after, start in zip(used(), before)))
"""
_MCP = b'{"jsonrpc":"2.0","id":1,"result":{"content":[],"structuredContent":%b%b}}'
_A2A = b'{"message":{"messageId":"1","role":"ROLE_AGENT","parts":[{"data":%b}]%b}}'
_RECORD = {"id": 7, "name": "Ada Lovelace", "score": 0.5, "tags": ["a", "b"]}


def _own_mcp(text: bytes) -> bytes:
    return reply_to(mcp_wire.decode(text), "agent").body


def _official_mcp(text: bytes) -> bytes:
    result = mcp_types.CallToolResult.model_validate(
        mcp_types.JSONRPCResponse.model_validate_json(text).result
    )
    return result.model_dump_json(by_alias=True, exclude_none=True).encode()


def _own_a2a(text: bytes) -> bytes:
    return a2a_wire.encode(a2a_wire.read_update(text))


def _official_a2a(text: bytes) -> bytes:
    response = json_format.Parse(text, SendMessageResponse(), ignore_unknown_fields=True)
    return json_format.MessageToJson(response, indent=None).encode()


def run(_folder: Path, _options: Namespace) -> None:
    print("\n| imported into a sidecar | CPU, ms | resident, MB |\n| --- | --- | --- |")
    for module in _MODULES:
        runs = (subprocess.check_output([sys.executable, "-c", _LOAD, module]) for _ in range(3))
        seconds, megabytes = min(tuple(map(float, output.split())) for output in runs)
        print(f"| {module} | {seconds * 1000:.0f} | {megabytes:.1f} |")

    print("\n| decode and encode, µs | small | 1 MB text | 1 MB records | 2^53+1 | digits | unknown field |")
    print("| --- " * 7 + "|")
    _compare("MCP, own", _own_mcp, _MCP)
    _compare("MCP, official", _official_mcp, _MCP)
    _compare("A2A, own", _own_a2a, _A2A)
    _compare("A2A, official", _official_a2a, _A2A)


def _compare(title: str, relay: Callable[[bytes], bytes], message: bytes) -> None:
    cells = []
    for payload, number in (_RECORD, 200), ({"text": "word " * 200_000}, 3), ({"all": [_RECORD] * 17_000}, 1):
        work = partial(relay, message % (msgspec.json.encode(payload), b""))
        seconds = min(timeit.repeat(work, timer=time.process_time, number=number, repeat=3)) / number
        cells.append(f"{seconds * 1e6:,.1f}")
    exact = b"9007199254740993", b"0.10000000000000000001"
    relayed = relay(message % (b'{"a":%b,"b":%b}' % exact, b',"novel":1'))
    cells += ["kept" if wanted in relayed else "lost" for wanted in (*exact, b"novel")]
    print("|", " | ".join([title, *cells]), "|")
