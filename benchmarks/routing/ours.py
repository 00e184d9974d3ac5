"""Agent-Reach as its callers meet it: a control plane and a sidecar, asked over HTTP."""

import http.client
import json
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.load import BenchmarkFailed
from benchmarks.processes import resident_megabytes
from benchmarks.routing.data import LabelledSet, Outcome
from tests.harness.http_agent import HttpAgent
from tests.harness.mesh import Mesh, Sidecar


def outcomes(labelled: LabelledSet) -> Iterator[Outcome]:
    """Before the set's feedback and, if it has any, after."""
    with (
        tempfile.TemporaryDirectory(prefix="reach-bench-") as folder,
        Mesh(Path(folder)) as mesh,
        HttpAgent() as agent,
    ):
        sidecar = mesh.add_sidecar()
        capabilities = [capability | {"effects": "read_only"} for capability in labelled.capabilities]
        sidecar.register(name="agent", endpoint=agent.endpoint, capabilities=capabilities)
        yield _ask(sidecar, labelled, mesh.controls[0].process.pid)
        if labelled.feedback:
            with closing(_connect(sidecar)) as connection:
                _post(connection, "/v1/feedback", labelled.feedback)
            yield _ask(sidecar, labelled, mesh.controls[0].process.pid)


def _ask(sidecar: Sidecar, labelled: LabelledSet, control_pid: int) -> Outcome:
    decisions, seconds = {}, []
    with closing(_connect(sidecar)) as connection:
        _post(connection, "/v1/route", {"query": "Is everything embedded?"})  # answers once it is
        # Each text once, so that none is answered from the sidecar's cache.
        for query in dict.fromkeys(line["query"] for line in labelled.queries):
            start = time.perf_counter()
            decisions[query] = _post(connection, "/v1/route", {"query": query})
            seconds.append(time.perf_counter() - start)
    answers = [decisions[line["query"]] for line in labelled.queries]
    return Outcome(
        picks=[next((c["capability"] for c in answer["candidates"]), None) for answer in answers],
        refused=[not answer["selected"] for answer in answers],
        milliseconds=median(seconds) * 1e3,
        megabytes=resident_megabytes(control_pid),
    )


def _connect(sidecar: Sidecar) -> http.client.HTTPConnection:
    # The harness's client would add about half a millisecond of its own.
    return http.client.HTTPConnection(sidecar.url.removeprefix("http://"), timeout=600)


def _post(connection: http.client.HTTPConnection, path: str, body: object) -> Any:
    connection.request("POST", path, json.dumps(body).encode(), {"content-type": "application/json"})
    response = connection.getresponse()
    answer = response.read()
    if response.status >= 300:
        raise BenchmarkFailed(f"{path} answered {response.status}: {answer.decode():.500}")
    return json.loads(answer)
