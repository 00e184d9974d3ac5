"""Halfway through an upgrade: today's control plane, sidecars of both versions, and a release's SDK."""

import contextlib
import subprocess
from pathlib import Path

import pytest

from tests.harness.mesh import Mesh, clean_environment
from tests.system.upgrade.programs import MODEL_SECONDS, assert_no_tracebacks, route, run

pytestmark = [pytest.mark.slow, pytest.mark.timeout(2 * MODEL_SECONDS)]

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def sidecars(release, tmp_path_factory):
    """By version. Each hosts an agent on the release's SDK, which is named after that version."""
    with Mesh(tmp_path_factory.mktemp("mesh")) as mesh, contextlib.ExitStack() as agents:
        sidecars = {"today": mesh.add_sidecar()}
        mesh.programs = release
        sidecars["release"] = mesh.add_sidecar()
        for name, sidecar in sidecars.items():
            command = [release / "python", HERE / "sdk_agent.py", sidecar.url, name]
            agents.callback(agents.enter_context(subprocess.Popen(command, env=clean_environment())).kill)
        for sidecar in sidecars.values():
            for name in sidecars:
                sidecar.wait_for_agent(name)
            route(sidecar, "count to three")
        yield sidecars
        assert_no_tracebacks(mesh)


@pytest.mark.parametrize(("caller", "host"), [("today", "today"), ("today", "release"), ("release", "today")])
def test_every_kind_of_call_from_the_sdk_of_the_release(release, sidecars, caller, host):
    (other,) = sidecars.keys() - {host}
    assert run(release / "python", HERE / "sdk_client.py", sidecars[caller].url, host, other) == {
        "call": [host, {"total": 120}, 3, 4],
        "async": {"total": 120},
        "words": "invoice_total",
        "route": "invoice_total",
        "stream": [{"n": 1}, {"n": 2}, {"n": 3}],
        "repeat": [False, True, True],
        "task": {"total": 120},
        "chain": {"hops": 2, "user": "ada", "caller": host},
        "loop": ["AgentError", "finished"],
        "refusal": ["AgentError", "finished"],
        "bad payload": ["InvalidPayload", "not_started"],
        "agents": ["release", "today"],
        "feedback": ["count"],
    }
