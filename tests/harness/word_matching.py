"""Gives a real control plane the word-counting stand-in for its model, which loads at once."""

from pathlib import Path

_PATCH = """
from agent_reach.control_plane.routing import encoder
from tests.control_plane.word_model import Hub

encoder.load_encoder = Hub().load
"""


def matching_by_words(folder):
    """Variables for reach-control."""
    (site := folder / "word-model").mkdir()
    (site / "sitecustomize.py").write_text(_PATCH)
    return {"PYTHONPATH": f"{site}:{Path(__file__).parents[2]}"}
