"""Pods as a team would write them."""

import json
from pathlib import Path


def agent_document(name, port=9011):
    capabilities = [{"name": "work", "description": "Do the work"}]
    return json.dumps({"name": name, "endpoint": f"http://127.0.0.1:{port}/", "capabilities": capabilities})


def labelled_pod(name, annotations=None, port=9011, **spec):
    """Valid under `restricted`. Left out, `annotations` declares an agent of the pod's name."""
    app = {
        "name": "app",
        "image": "localhost/app",
        "command": ["python", str(Path(__file__).with_name("app.py")), str(port)],
        "ports": [{"containerPort": port}],
        "readinessProbe": {"httpGet": {"path": "/", "port": port}},
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": 1000,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    if annotations is None:
        annotations = {"agent-reach/agent": agent_document(name, port)}
    metadata = {"name": name, "labels": {"agent-reach/inject": "true"}, "annotations": annotations}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [app], **spec}}
