"""Applies the policy's `redact` to A2A's objects."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from typing import Protocol

from msgspec import Raw

from agent_reach.errors import InvalidRequest
from agent_reach.sidecar.payload.redact import Paths, redact, redact_text
from agent_reach.sidecar.protocols.a2a.wire import Part, Update


class _HasMetadata(Protocol):
    metadata: Raw


def redact_parts(parts: list[Part], paths: Paths) -> None:
    """The policy's paths start at each data part, and at JSON in text, which may come in several pieces."""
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


def redact_metadata(owners: Iterable[_HasMetadata | None], paths: Paths) -> None:
    for owner in owners:
        if owner and owner.metadata:
            owner.metadata = Raw(redact(bytes(owner.metadata), paths))


def redact_update(update: Update, paths: Paths) -> None:
    redact_metadata([update.task, update.status_update, update.artifact_update], paths)
    for holder in update.holders():
        redact_parts(holder.parts, paths)
        redact_metadata([holder, *holder.parts], paths)
