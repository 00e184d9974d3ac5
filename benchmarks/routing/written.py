"""Gives a mesh examples the way that users get them: from `routing.llm`, which here is scripted."""

import contextlib
import json
import time
from collections.abc import Iterator, Mapping
from typing import Any

from agent_reach.control_plane.routing.indexing.indexes import MAX_REBUILD_PAUSE
from benchmarks.load import BenchmarkFailed
from benchmarks.routing.data import Target
from tests.harness.chat_model import ChatModel, fails, says
from tests.harness.mesh import Mesh

_MAX_SILENCE = 60  # seconds
_INDEXING_SECONDS = 5


@contextlib.contextmanager
def examples_written(mesh: Mesh, examples: Mapping[Target, list[str]]) -> Iterator[None]:
    """The mesh drops the examples again on exit."""
    waiting = set(examples)

    def answer(call: Any) -> None:
        request = call.json()
        if "tools" in request:  # a close call, which the vectors must decide
            fails(400, "This model only writes examples.")(call)
            return
        tool = json.loads(request["messages"][-1]["content"].partition("\n")[0])
        says(json.dumps(examples.get(target := (tool["service"], tool["tool"]), [])))(call)
        waiting.discard(target)

    with ChatModel(answer) as model:
        mesh.apply_policy(routing={"llm": model.settings(examples=True)})
        while left := len(waiting):
            deadline = time.monotonic() + _MAX_SILENCE
            while len(waiting) == left:
                if time.monotonic() > deadline:
                    raise BenchmarkFailed(f"The mesh asked for no examples for {left} capabilities.")
                time.sleep(0.1)
        # No route waits for examples, so nothing shows when the last are in the index.
        time.sleep(MAX_REBUILD_PAUSE + _INDEXING_SECONDS)
        yield
        mesh.apply_policy()
