"""Injects into the workloads of a manifest file, and leaves every other value as Kubernetes would read it."""

from __future__ import annotations

import re
from typing import Any, ClassVar

import yaml

from agent_reach.errors import InvalidRequest, ReachError
from agent_reach.injector.pod import inject
from agent_reach.injector.pod_config import INJECT, read_pod_config
from agent_reach.injector.settings import Settings

_TEMPLATE = ("spec", "template")
_POD_PATHS: dict[str, tuple[str, ...]] = {
    "Pod": (),
    "CronJob": ("spec", "jobTemplate", *_TEMPLATE),
    **dict.fromkeys(("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Job"), _TEMPLATE),
}
_AS_TYPED = "!as-typed"


class _AsTyped(str):
    """An unquoted scalar such as `0440`, `1e3` or `on`. YAML readers differ on these, so it stays text."""


class _Loader(yaml.CSafeLoader):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]


class _Dumper(yaml.CSafeDumper):
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]


for _tag, _pattern in {
    "tag:yaml.org,2002:null": r"~|null|Null|NULL|",
    "tag:yaml.org,2002:bool": r"true|True|TRUE|false|False|FALSE",
    "tag:yaml.org,2002:int": r"0|-?[1-9][0-9]*",
    "tag:yaml.org,2002:merge": r"<<",
    _AS_TYPED: r"(?ai:[-+]?[0-9.]([\w.:+-]*[\w.])?|y|n|yes|no|on|off|=)",
}.items():
    for _side in (_Loader, _Dumper):
        _side.add_implicit_resolver(_tag, re.compile(rf"(?:{_pattern})\Z"), None)
_Loader.add_constructor(_AS_TYPED, lambda _, node: _AsTyped(node.value))
_Dumper.add_representer(_AsTyped, lambda dumper, text: dumper.represent_scalar(_AS_TYPED, "".join(text)))
_Dumper.add_representer(
    str, lambda dumper, text: dumper.represent_scalar("tag:yaml.org,2002:str", text, "|" * ("\n" in text))
)


def inject_into_manifests(text: bytes, source: str, settings: Settings) -> str:
    labelled = 0

    def visit(value: Any, path: tuple[str, ...]) -> Any:
        nonlocal labelled
        if not isinstance(value, dict):
            raise InvalidRequest(f"It has no `{'.'.join(path) or 'spec'}` where Kubernetes expects one.")
        if path:
            return value | {path[0]: visit(value.get(path[0]), path[1:])}
        labelled += read_pod_config(value) is not None
        return inject(value, settings)

    def visit_object(value: Any, location: str) -> Any:
        kind = str(value.get("kind")) if isinstance(value, dict) else ""
        if kind == "List" and isinstance(items := value.get("items"), list):
            return value | {
                "items": [visit_object(v, f"{location}, item {n}") for n, v in enumerate(items, 1)]
            }
        # Other groups have kinds of the same names, with other shapes.
        if kind not in _POD_PATHS or "." in str(value.get("apiVersion")):
            return value
        try:
            return visit(value, _POD_PATHS[kind])
        except ReachError as error:
            raise InvalidRequest(f"{location} (a {kind}): {error.detail}") from None

    try:
        documents = [document for document in yaml.load_all(text, _Loader) if document is not None]
        injected = [visit_object(one, f"{source}, document {n}") for n, one in enumerate(documents, 1)]
    except (yaml.YAMLError, ValueError, TypeError, LookupError, RecursionError) as error:
        raise InvalidRequest(f"{source} is not a valid manifest: {' '.join(str(error).split())}.") from None
    if not labelled:
        raise InvalidRequest(f'No pod template in {source} has the label {INJECT}: "true". Add it.')
    return yaml.dump_all(injected, Dumper=_Dumper, allow_unicode=True, sort_keys=False)
