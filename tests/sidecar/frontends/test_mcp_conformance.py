"""The MCP project's conformance suite, against one agent's tools at /mcp.

The suite calls tools by fixed names, so a REST agent has capabilities with those names.
"""

import base64
import json
import os
import subprocess
import time

import pytest

from tests.harness.programs import TOOLS, program

pytestmark = pytest.mark.slow

SUITE = "@modelcontextprotocol/conformance"
SUITE_VERSION = "0.2.0-alpha.12"

BYTES = base64.b64encode(b"some bytes").decode()
IMAGE = {"type": "image", "data": BYTES, "mimeType": "image/png"}
RESOURCE = {"type": "resource", "resource": {"uri": "test://one", "mimeType": "text/plain", "text": "One"}}
RESULTS = {
    "test_simple_text": "Plain words",
    "test_image_content": [IMAGE],
    "test_audio_content": [{"type": "audio", "data": BYTES, "mimeType": "audio/wav"}],
    "test_embedded_resource": [RESOURCE],
    "test_multiple_content_types": [{"type": "text", "text": "Three kinds"}, IMAGE, RESOURCE],
    "json_schema_2020_12_tool": {},
    "test_error_handling": None,
    "test_tool_with_progress": None,
    "test_streaming_elicitation": "Nothing to ask",
    "test_logging_tool": "Nothing to log",
}
SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {
        "address": {"$anchor": "addressDef", "type": "object", "properties": {"city": {"type": "string"}}}
    },
    "properties": {"name": {"type": "string"}, "address": {"$ref": "#/$defs/address"}},
    "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
    "if": {"required": ["name"]},
    "then": {"required": ["phone"]},
    "else": {"required": ["email"]},
    "additionalProperties": False,
}

# Every scenario for a server that declares only tools. docs/status.md says why the rest do not apply.
IN_BOTH = [
    "tools-list",
    "tools-call-simple-text",
    "tools-call-image",
    "tools-call-audio",
    "tools-call-embedded-resource",
    "tools-call-mixed-content",
    "tools-call-error",
    "tools-call-with-progress",
    "json-schema-2020-12",
    "server-sse-multiple-streams",
    "dns-rebinding-protection",
]
SCENARIOS = {
    "2025-11-25": ["server-initialize", "server-session-lifecycle", "ping", *IN_BOTH],
    "2026-07-28": ["server-stateless", "caching", "http-header-validation", *IN_BOTH],
}
DOES_NOT_APPLY = {
    # No tool of the mesh needs a capability of its client.
    "sep-2575-server-rejects-undeclared-capability",
    "sep-2575-missing-capability-http-400",
    # The suite asks for these lists although they are not declared.
    "sep-2549-prompts-list-caching-hints",
    "sep-2549-resources-list-caching-hints",
    "sep-2549-resources-templates-list-caching-hints",
}


def behave(call):
    name = call.headers["reach-capability"]
    if name == "test_error_handling":
        call.reply({"error": "it always fails"}, 400)
    elif name == "test_tool_with_progress":
        call.start_stream()
        for done in (0, 50, 100):
            call.wfile.write(b"data: %d\n\n" % done)
            time.sleep(0.05)
    else:
        call.reply(RESULTS[name])


@pytest.fixture(scope="module")
def suite():
    node, folder = program("node", "nodejs"), TOOLS / f"mcp-conformance-{SUITE_VERSION}"
    script = folder / "node_modules" / SUITE / "dist/index.js"
    if not script.exists():
        install = ["install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix", folder]
        environment = os.environ | {"PATH": f"{node.parent}{os.pathsep}{os.environ['PATH']}"}
        subprocess.run(["npm", *install, f"{SUITE}@{SUITE_VERSION}"], env=environment, check=True)
    return [node, script]


@pytest.mark.parametrize(("version", "scenario"), [(v, s) for v, names in SCENARIOS.items() for s in names])
def test_scenario(pair, suite, tmp_path, version, scenario):
    schemas = {"json_schema_2020_12_tool": SCHEMA}
    capabilities = [{"name": n, "description": n, "input_schema": schemas.get(n)} for n in RESULTS]
    pair.host("fixtures", behave, capabilities=capabilities)

    # That scenario drops the query from some of its requests, so it meets the three fixed tools.
    view = "" if scenario == "http-header-validation" else "?agent=fixtures"
    options = [
        "--url",
        f"{pair.near.url}/mcp{view}",
        "--scenario",
        scenario,
        "--spec-version",
        version,
    ]
    ran = subprocess.run([*suite, "server", *options, "-o", tmp_path], capture_output=True, text=True)

    checks = [check for file in tmp_path.rglob("checks.json") for check in json.loads(file.read_text())]
    assert any(check["status"] == "SUCCESS" for check in checks), ran.stdout + ran.stderr
    faults = [c for c in checks if c["status"] in ("FAILURE", "WARNING") and c["id"] not in DOES_NOT_APPLY]
    assert not faults, "\n".join(f"{c['id']}: {c.get('errorMessage')}" for c in faults)
