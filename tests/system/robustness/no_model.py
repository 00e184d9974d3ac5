"""Keeps a control plane from loading a model, which calls by name do not need."""

import json


def without_a_model(folder, **policy):
    """Flags for reach-control that apply `policy`, with an empty folder as its model."""
    (empty := folder / "no-model").mkdir(exist_ok=True)
    (file := folder / "policy.json").write_text(json.dumps({**policy, "routing": {"model": str(empty)}}))
    return "--policy", file
