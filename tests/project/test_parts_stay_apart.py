"""Only reachctl joins the parts, and a sidecar carries nothing heavy."""

import ast
import re
from importlib.util import resolve_name

import pytest

from tests.harness.http_agent import HttpAgent
from tests.harness.mesh import Mesh

SIDECAR, CONTROL_PLANE, REACHCTL = "agent_reach.sidecar", "agent_reach.control_plane", "agent_reach.reachctl"
HEAVY = {
    *("numpy", "scipy", "faiss", "typer", "rich"),
    *("onnx", "onnxruntime", "torch", "sentence_transformers", "sentencepiece", "huggingface_hub"),
}


def imported_names(file, source_root):
    """Every name that the file imports, at any depth, with relative ones spelled out."""
    package = ".".join(file.parent.relative_to(source_root).parts)
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize(
    ("source_root", "package", "forbidden"),
    [
        ("sdk", "agent_reach", {SIDECAR, CONTROL_PLANE, REACHCTL}),
        ("sidecar", SIDECAR, {CONTROL_PLANE, REACHCTL}),
        ("control_plane", CONTROL_PLANE, {SIDECAR, REACHCTL}),
    ],
)
def test_a_part_imports_no_other(pytestconfig, source_root, package, forbidden):
    root = pytestconfig.rootpath / source_root
    files = list(root.joinpath(*package.split(".")).rglob("*.py"))
    crossings = [
        (file.name, name)
        for file in files
        for name in imported_names(file, root)
        if ".".join(name.split(".")[:2]) in forbidden
    ]

    assert files
    assert crossings == []


def test_a_working_sidecar_loads_nothing_heavy(tmp_path):
    capability = {"name": "echo", "description": "Repeat the text", "input_schema": {"type": "object"}}
    with Mesh(tmp_path) as mesh, HttpAgent() as agent:
        # Python then logs each module as it is loaded, however late.
        sidecar = mesh.add_sidecar(environment={"PYTHONPROFILEIMPORTTIME": "1"})
        sidecar.register(name="parrot", endpoint=agent.endpoint, capabilities=[capability])
        assert sidecar.send(agent="parrot", payload={"text": "hi"}).json()["result"] == {"text": "hi"}

    loaded = set(re.findall(r"^import time:.*\| +([\w.]+)$", sidecar.log(), re.MULTILINE))
    assert {SIDECAR, "uvloop"} <= loaded
    assert loaded & {*HEAVY, CONTROL_PLANE, REACHCTL} == set()
