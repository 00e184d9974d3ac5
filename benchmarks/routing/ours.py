"""Agent-Reach as its callers meet it: a control plane and a sidecar, asked over HTTP."""

import http.client
import json
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.load import BenchmarkFailed
from benchmarks.processes import resident_megabytes
from benchmarks.routing.data import LabelledSet, Registry
from benchmarks.routing.figures import Answer, Figures, decision_figures, ranking_figures
from benchmarks.routing.written import examples_written
from tests.harness.http_agent import HttpAgent
from tests.harness.mesh import Mesh, Sidecar


def measure(labelled: LabelledSet) -> Figures:
    with (
        tempfile.TemporaryDirectory(prefix="reach-bench-") as folder,
        Mesh(Path(folder)) as mesh,
        HttpAgent() as agent,
    ):
        sidecar, answers, seconds = mesh.add_sidecar(), list[Answer](), list[float]()
        for registry in labelled.registries:  # each replaces the last, as their agents have one name
            for document in registry.agents:
                offered = [capability | {"effects": "read_only"} for capability in document["capabilities"]]
                sidecar.register(**document | {"endpoint": agent.endpoint, "capabilities": offered})
            answers += _ask(sidecar, registry, seconds)
        figures = ranking_figures(labelled.queries, answers) | decision_figures(labelled.queries, answers)
        figures |= {"ms": median(seconds) * 1e3, "MB": resident_megabytes(mesh.controls[0].process.pid)}

        def first() -> float:
            return ranking_figures(labelled.queries, _ask(sidecar, labelled.registries[0], []))["first"]

        if labelled.written:
            with examples_written(mesh, labelled.written):
                figures["with written examples"] = first()
        if labelled.feedback:
            with closing(_connect(sidecar)) as connection:
                _post(connection, "/v1/feedback", labelled.feedback)
            figures["after feedback"] = first()
        return figures


def _ask(sidecar: Sidecar, registry: Registry, seconds: list[float]) -> list[Answer]:
    """Adds the time of each request to `seconds`."""
    decisions = {}
    with closing(_connect(sidecar)) as connection:
        _post(connection, "/v1/route", {"query": "Is everything embedded?"})  # answers once it is
        # Each text once, so that none is answered from the sidecar's cache.
        for text in dict.fromkeys(query.text for query in registry.queries):
            start = time.perf_counter()
            decisions[text] = _post(connection, "/v1/route", {"query": text})
            seconds.append(time.perf_counter() - start)
    return [_answer(decisions[query.text]) for query in registry.queries]


def _answer(decision: dict[str, Any]) -> Answer:
    ranked = [(candidate["agent"], candidate["capability"]) for candidate in decision["candidates"]]
    return Answer(ranked, ranked[0] if decision["selected"] else None, decision["confident"])


def _connect(sidecar: Sidecar) -> http.client.HTTPConnection:
    # The harness's client would add about half a millisecond of its own.
    return http.client.HTTPConnection(sidecar.url.removeprefix("http://"), timeout=600)


def _post(connection: http.client.HTTPConnection, path: str, body: object) -> Any:
    while True:
        connection.request("POST", path, json.dumps(body).encode(), {"content-type": "application/json"})
        response = connection.getresponse()
        answer = response.read()
        if response.status < 300:
            return json.loads(answer)
        if b"are being embedded" not in answer:  # thousands of tools can outlast one call's deadline
            raise BenchmarkFailed(f"{path} answered {response.status}: {answer.decode():.500}")
