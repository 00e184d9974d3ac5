"""Describes the local API from the table of endpoints."""

from __future__ import annotations

import re
from importlib import metadata
from typing import Any

from agent_reach.errors import error_classes
from agent_reach.model.codec import json_schema_components
from agent_reach.sidecar.frontends.http.endpoints import ENDPOINTS, Endpoint

_REF = "#/components/schemas/{name}"


def openapi_document() -> dict[str, Any]:
    paths: dict[str, dict[str, Any]] = {}
    for endpoint in ENDPOINTS:
        paths.setdefault(endpoint.path, {})[endpoint.method.lower()] = _operation(endpoint)
    kinds = dict.fromkeys(kind for e in ENDPOINTS for kind in (e.takes, e.gives) if kind not in (None, bytes))
    problem = {
        "type": "object",
        "required": ["code", "detail", "outcome", "status", "trace_id"],
        "properties": {
            "code": {"enum": ["internal", *(error.code for error in error_classes())]},
            "detail": {"type": "string"},
            "outcome": {"enum": ["not_started", "finished", "unknown"]},
            "status": {"type": "integer"},
            "trace_id": {"type": "string"},
        },
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Agent-Reach sidecar", "version": metadata.version("agent-reach-mesh")},
        "paths": paths,
        "components": {"schemas": json_schema_components(*kinds, ref_template=_REF) | {"Problem": problem}},
    }


def _operation(endpoint: Endpoint) -> dict[str, Any]:
    places = dict.fromkeys(re.findall(r"{(\w+)}", endpoint.path), "path") | dict.fromkeys(
        endpoint.parameters, "query"
    )
    failure = {"application/problem+json": {"schema": {"$ref": _REF.format(name="Problem")}}}
    operation = {
        "summary": endpoint.summary,
        "parameters": [
            {"name": name, "in": place, "required": place == "path", "schema": {"type": "string"}}
            for name, place in places.items()
        ],
        "responses": {
            "200": {"description": "Success", "content": _content(endpoint.gives)},
            "default": {"description": "A problem (RFC 9457)", "content": failure},
        },
    }
    return operation | (
        {"requestBody": {"required": True, "content": _content(endpoint.takes)}} if endpoint.takes else {}
    )


def _content(kind: type | None) -> dict[str, Any]:
    if kind is bytes:
        return {"*/*": {}}
    return {"application/json": {"schema": {"$ref": _REF.format(name=kind.__name__)} if kind else {}}}
