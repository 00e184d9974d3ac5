"""Finds the JSON documents inside A2A's objects, and passes each to `payload.redact`.

A policy's paths start at each part and each `metadata`, which the pipelines cannot see in a whole body.
"""

from __future__ import annotations

import contextlib
from typing import Protocol

from msgspec import Raw

from agent_reach.errors import InvalidRequest
from agent_reach.sidecar.payload.redact import Paths, redact, redact_text
from agent_reach.sidecar.protocols.a2a.wire import Part, SendParams, Update


class _HasMetadata(Protocol):
    metadata: Raw


def redact_request(params: SendParams, paths: Paths) -> None:
    parts = params.message.parts
    if len(parts) > 1 or not parts[0].data:  # a lone data part is the payload, which the pipeline redacts
        _redact_parts(parts, paths)
    _redact_metadata(paths, params, params.message, *parts)


def redact_update(update: Update, paths: Paths) -> None:
    _redact_metadata(paths, update.task, update.status_update, update.artifact_update)
    for holder in update.holders():
        _redact_parts(holder.parts, paths)
        _redact_metadata(paths, holder, *holder.parts)


def _redact_parts(parts: list[Part], paths: Paths) -> None:
    """Text parts are also tried joined, since one JSON document may be split over several."""
    if len(parts) > 1 and all(part.text is not None for part in parts):
        with contextlib.suppress(InvalidRequest):  # they are not one document
            joined = "".join(part.text or "" for part in parts)
            if (cleaned := redact_text(joined, paths)) != joined:
                for part in parts:
                    part.text, cleaned = cleaned, ""
    for part in parts:
        if part.data:
            part.data = Raw(redact(bytes(part.data), paths))
        elif part.text:
            part.text = redact_text(part.text, paths)


def _redact_metadata(paths: Paths, *owners: _HasMetadata | None) -> None:
    for owner in owners:
        if owner and owner.metadata:
            owner.metadata = Raw(redact(bytes(owner.metadata), paths))
