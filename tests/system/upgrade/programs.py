"""Runs the programs of a release, or today's."""

import json
import subprocess

from tests.harness.mesh import clean_environment
from tests.harness.waiting import wait_for

# The first use of a model downloads it.
MODEL_SECONDS = 600


def run(*command, stdin=None):
    """What the command printed, as JSON."""
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, env=clean_environment())
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


def reachctl(control, *arguments, stdin=None, token_file=None):
    """Runs the reachctl of the control plane's own version."""
    mesh = "--control", control.address, "--token-file", token_file or control.token_file
    return run(control.programs / "reachctl", *mesh, "-o", "json", *arguments, stdin=stdin)


def route(sidecar, query):
    """The capability that `query` selects, once the control plane has loaded its model."""

    def decision():
        response = sidecar.http.post("/v1/route", json={"query": query})
        assert response.status_code in (200, 503, 504), response.text
        return response.is_success and response.json()

    return (wait_for(decision, MODEL_SECONDS, "the model").get("selected") or {}).get("capability")


def assert_no_tracebacks(mesh):
    for server in mesh.controls + mesh.sidecars:
        assert "Traceback" not in server.log(), server.log()
