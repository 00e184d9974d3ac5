"""A running sidecar loads nothing heavy. `make lint` checks which parts may import which."""

import re

from tests.harness.http_agent import HttpAgent
from tests.harness.mesh import Mesh

SIDECAR, CONTROL_PLANE, REACHCTL = "agent_reach.sidecar", "agent_reach.control_plane", "agent_reach.reachctl"
HEAVY = {
    *("numpy", "scipy", "faiss", "typer", "rich"),
    *("onnx", "onnxruntime", "torch", "sentence_transformers", "sentencepiece", "huggingface_hub"),
}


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
