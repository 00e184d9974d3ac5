"""The injection settings that all pods of a mesh share. The chart writes them to a ConfigMap."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from agent_reach._servers.model.yaml_file import read_documents
from agent_reach.errors import InvalidRequest
from agent_reach.model.codec import Document, Reader


class Settings(Document, kw_only=True, frozen=True):
    image: str
    image_pull_policy: str = "IfNotPresent"
    control: str
    audience: str
    root: str  # certificates, in PEM
    metrics: bool = False  # whether /metrics is served on the pod's address
    resources: dict[str, Any] = {}
    env: dict[str, str] = {}

    def __post_init__(self) -> None:
        if "BEGIN CERTIFICATE" not in self.root or "PRIVATE KEY" in self.root:
            raise ValueError("`root` goes into every pod, so it must hold the root's certificate and no key")


_SETTINGS = Reader(Settings, "injector's settings document")


def read_settings(path: Path) -> Settings:
    documents = read_documents(path, _SETTINGS)
    if len(documents) != 1:
        raise InvalidRequest(f"{path} must hold the `settings` of the chart's injector ConfigMap, once.")
    return documents[0]
