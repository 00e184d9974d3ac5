"""Writes the reference pages from the code: python scripts/generate_reference.py docs/reference"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from agent_reach._servers.model.policy import Policy
from agent_reach.errors import error_classes
from agent_reach.model.agent import Agent
from agent_reach.model.codec import json_schema_components, to_builtins, to_json
from agent_reach.sidecar.frontends.http.endpoints import ENDPOINTS
from agent_reach.sidecar.frontends.http.openapi import openapi_document

TEMPLATES = Path(__file__).parent / "reference"
NOTICE = "<!-- Made by `make docs` from scripts/reference/ and the code. Edit those. -->\n\n"
AGENT_TYPES = json_schema_components(Agent)
POLICY_TYPES = json_schema_components(Policy)

Schema = dict[str, Any]


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def type_of(schema: Schema) -> str:
    if "$ref" in schema:
        return str(schema["$ref"].rpartition("/")[2])
    if schema.get("title") == "Duration":
        return "duration"
    if "anyOf" in schema:
        return " or ".join(type_of(option) for option in schema["anyOf"] if option.get("type") != "null")
    if "enum" in schema:
        return ", ".join(f"`{value}`" for value in schema["enum"])
    if schema.get("items"):
        return f"list of {type_of(schema['items'])}"
    if schema.get("maximum", 10**9) < 10**9 and "minimum" in schema:
        return f"{schema['type']}, {schema['minimum']} to {schema['maximum']}"
    return str(schema.get("type", "any"))


def fields(schema: Schema, *, defaults: bool) -> str:
    rows = []
    for name, field in schema["properties"].items():
        default = "required" if name in schema["required"] else ""
        if field.get("default") not in (None, "", [], {}):
            default = f"`{to_json(field['default']).decode()}`"
        rows.append(
            [f"`{name}`", type_of(field), *([default] if defaults else []), field.get("description", "")]
        )
    return table(["field", "type", *(["default"] if defaults else []), "meaning"], rows)


def sections(types: dict[str, Schema], names: list[str], *, defaults: bool) -> str:
    return "\n\n".join(
        f"### {name}\n\n{types[name]['description']}\n\n{fields(types[name], defaults=defaults)}"
        for name in names
    )


def settings(schema: Schema, prefix: str = "") -> Iterator[list[str]]:
    for name, field in schema["properties"].items():
        if type_of(field) in POLICY_TYPES:
            yield from settings(POLICY_TYPES[type_of(field)], f"{prefix}{name}.")
        else:
            yield [f"`{prefix}{name}`", type_of(field), field.get("description", "")]


def endpoints() -> str:
    rows = []
    for endpoint in ENDPOINTS:
        bodies = [kind.__name__ if kind else "" for kind in (endpoint.takes, endpoint.gives)]
        query = (
            f" Query: {', '.join(f'`{name}`' for name in endpoint.parameters)}."
            if endpoint.parameters
            else ""
        )
        rows.append([f"`{endpoint.method} {endpoint.path}`", *bodies, endpoint.summary + query])
    return table(["call", "takes", "gives", "does"], rows)


def errors() -> str:
    rows = [
        [
            "the agent's" if e.code == "agent_error" else str(e.status),
            f"`{e.code}`",
            f"`{e.__name__}`",
            e.__doc__ or "",
        ]
        for e in error_classes()
    ]
    return table(["status", "code", "in Python", "meaning"], rows)


def pages() -> dict[str, str]:
    api_types = openapi_document()["components"]["schemas"]
    bodies = [name for name in api_types if name not in (*AGENT_TYPES, "ListedAgent", "AgentList", "Problem")]
    parts = {
        "endpoints": endpoints(),
        "bodies": sections(api_types, bodies, defaults=False),
        "agent": sections(AGENT_TYPES, list(AGENT_TYPES), defaults=True),
        "defaults": yaml.safe_dump(
            to_builtins(Policy()), sort_keys=False, default_flow_style=None, width=100
        ).strip(),
        "settings": table(["key", "type", "meaning"], list(settings(POLICY_TYPES["Policy"]))),
        "grant": fields(POLICY_TYPES["Grant"], defaults=False),
        "service_account": fields(POLICY_TYPES["ServiceAccountRule"], defaults=False),
        "errors": errors(),
    }
    written = {}
    for template in TEMPLATES.glob("*.md"):
        text = template.read_text("utf-8")
        for name, part in parts.items():
            text = text.replace("{{" + name + "}}", part)
        written[template.name] = NOTICE + text
    return written


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in pages().items():
        (folder / name).write_text(text, "utf-8")
