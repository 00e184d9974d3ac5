"""A plain `pip install`, with no pinned versions and no checkout in sight, gives a product that works."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.mesh import Mesh, clean_environment
from tests.harness.programs import program
from tests.system.docs.pages import blocks

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

OLDEST_FOR_THE_SDK, NEWEST = "3.10", "3.14"


def run(*command, folder, **variables):
    environment = clean_environment(PYTHONPATH="", **variables)
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def built_wheel(checkout, folder):
    # By way of the source distribution, so that a file missing from either shows.
    run(sys.executable, "-m", "build", "--outdir", folder, checkout, folder=folder)
    (wheel,) = folder.glob("*.whl")
    return wheel


def git_url(checkout, _folder):
    return f"git+{checkout.as_uri()}"


def install(requirement, version, folder):
    """The programs of a new environment, on that version of Python or else on this one."""
    python = program(f"python{version}", f"python={version}") if version else sys.executable
    run(python, "-m", "venv", "venv", folder=folder)
    run(folder / "venv/bin/pip", "install", requirement, folder=folder)
    return folder / "venv/bin"


@pytest.mark.parametrize(("source", "version"), [(built_wheel, None), (git_url, NEWEST)])
def test_an_installed_copy_runs_the_demo(source, version, pytestconfig, tmp_path):
    programs = install(source(pytestconfig.rootpath, tmp_path), version, tmp_path)

    assert "no_route" in run(programs / "reachctl", "demo", folder=tmp_path)
    assert list(tmp_path.glob("venv/lib/*/site-packages/agent_reach/py.typed"))


def test_the_sdk_alone_works_on_the_oldest_python(pytestconfig, tmp_path):
    url = f"{git_url(pytestconfig.rootpath, tmp_path)}#subdirectory=sdk"
    python = install(url, OLDEST_FOR_THE_SDK, tmp_path) / "python"
    examples = [text for language, text in blocks("sdk/README.md") if language == "python"]

    with Mesh(tmp_path) as mesh:
        options = {"folder": tmp_path, "REACH_URL": mesh.add_sidecar().url}
        assert "'total': 120" in run(python, "-c", *examples, **options)
        assert run(python, Path(__file__).with_name("sdk_tour.py"), **options) == "All held.\n"
