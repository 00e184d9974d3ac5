"""Compares calls in words through a real mesh with the same model given the same tools directly.

Each line of the file is a registry: `capabilities` (name, description, input_schema) and `cases` (query,
capability or null, and the accepted values of each of its `arguments`).

For a quick look: make bench-arguments DATA=bfcl-live/dev.jsonl ARGS="--cases 20"
"""

import argparse
import contextlib
import datetime
import json
import os
import signal
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx
import jsonschema

from benchmarks.routing.call_cases import Call, Case, read_cases
from benchmarks.table import print_table
from tests.harness.http_agent import HttpAgent
from tests.harness.mesh import Mesh
from tests.system.llm.small_model import llama_server

TIMEOUT = 600


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.routing.arguments",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("data", type=Path, help="the file of registries (DATA, for make)")
    add("--cases", type=int, default=250, help="how many to ask, of a seeded shuffle (default: %(default)s)")
    add("--skip", type=int, default=60, help="how many to pass over, as tuning used them (default: 60)")
    add("--base-url", help="an OpenAI-style API (default: start granite-4.0-350m on llama.cpp)")
    add("--model", default="granite-4.0-350m")
    add("--api-key-env", help="the variable that holds the key")
    add("--max-tokens", type=int, default=200, help="for one answer; raise it for a thinking model")
    options = parser.parse_args()
    if not options.data.is_file():
        parser.error(f"there is no file {options.data}; --help describes it")
    if options.cases < 1 or options.skip < 0:
        parser.error("--cases must be at least 1, and --skip at least 0")
    return options


def direct_calls(cases: list[Case], llm: dict[str, Any]) -> Iterator[Call | None]:
    """The model's first tool call, given all of the registry's tools and today's date."""
    headers = {"authorization": f"Bearer {os.environ[llm['api_key_env']]}"} if llm["api_key_env"] else {}
    system = {"role": "system", "content": f"Today is {datetime.datetime.now(datetime.UTC):%A %Y-%m-%d}."}
    with httpx.Client(base_url=llm["base_url"], headers=headers, timeout=TIMEOUT, trust_env=False) as client:
        for case in cases:
            functions = [
                {"name": c["name"], "description": c["description"], "parameters": c["input_schema"]}
                for c in case.capabilities
            ]
            request = {
                "model": llm["model"],
                "temperature": 0,
                "max_tokens": llm["max_tokens"],
                "messages": [system, {"role": "user", "content": case.query}],
                "tools": [{"type": "function", "function": function} for function in functions],
            }
            response = client.post("chat/completions", json=request)
            if response.status_code != 500:  # llama.cpp's answer to a call that it cannot parse
                response.raise_for_status()
            try:
                called = response.json()["choices"][0]["message"]["tool_calls"][0]["function"]
                yield Call(called["name"], json.loads(called["arguments"]))
            except (LookupError, TypeError, ValueError):
                yield None


def mesh_calls(cases: list[Case], llm: dict[str, Any]) -> Iterator[Call | None]:
    """What `POST /v1/route` says that the call would run with."""
    with (
        tempfile.TemporaryDirectory(prefix="reach-bench-") as folder,
        Mesh(Path(folder)) as mesh,
        HttpAgent() as agent,
    ):
        sidecar, registered = mesh.add_sidecar(), None
        mesh.apply_policy(routing={"llm": llm | {"timeout": TIMEOUT, "examples": False}})
        for case in cases:
            if case.registry != registered:
                capabilities = [capability | {"effects": "read_only"} for capability in case.capabilities]
                sidecar.register(name="agent", endpoint=agent.endpoint, capabilities=capabilities)
                registered = case.registry
            request = {"query": case.query, "fill": True, "timeout": TIMEOUT}
            decision = sidecar.http.post("/v1/route", json=request, timeout=TIMEOUT).raise_for_status().json()
            runs = decision["selected"] and decision.get("payload") is not None
            yield Call(decision["selected"]["capability"], decision["payload"]) if runs else None


def without_invalid(cases: list[Case], calls: list[Call | None]) -> list[Call | None]:
    """What is left for a caller that checks each call against its tool's schema."""

    def is_valid(case: Case, call: Call) -> bool:
        schemas = (c["input_schema"] for c in case.capabilities if c["name"] == call.capability)
        return any(jsonschema.Draft202012Validator(schema).is_valid(call.arguments) for schema in schemas)

    return [call if call and is_valid(case, call) else None for case, call in zip(cases, calls, strict=True)]


def figures(cases: list[Case], calls: list[Call | None]) -> dict[str, str]:
    made = [(case, call) for case, call in zip(cases, calls, strict=True) if call]
    wrong = [(case, call) for case, call in made if not case.is_met_by(call)]
    counts = {
        "wholly right": len(made) - len(wrong),
        "wrong": len(wrong),
        "of which none was due": sum(not case.capability for case, _ in wrong),
        "wrong tool": sum(case.capability not in (None, call.capability) for case, call in wrong),
        "wrong arguments": sum(case.capability == call.capability for case, call in wrong),
        "no call": len(cases) - len(made),
    }
    return {name: str(count) for name, count in counts.items()}


def main() -> None:
    options = parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    cases = read_cases(options.data, options.skip, options.cases)
    with contextlib.nullcontext(options.base_url) if options.base_url else llama_server() as base_url:
        llm = {name: getattr(options, name) for name in ("model", "api_key_env", "max_tokens")}
        llm["base_url"] = base_url
        print("Asking through the mesh...", file=sys.stderr)
        through_mesh = list(mesh_calls(cases, llm))
        print("Asking the model directly...", file=sys.stderr)
        direct = list(direct_calls(cases, llm))
    sides = {
        "directly": direct,
        "directly, less calls that break the schema": without_invalid(cases, direct),
        "through the mesh": through_mesh,
    }
    title = f"Calls for {len(cases)} requests, of which {sum(bool(c.capability) for c in cases)} need one"
    print_table(title, {side: figures(cases, calls) for side, calls in sides.items()})


if __name__ == "__main__":
    main()
