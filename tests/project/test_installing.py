"""A plain `pip install`, with no pinned versions and no checkout in sight, runs the demo."""

import subprocess
import sys
import venv

import pytest

from tests.harness.mesh import clean_environment

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]


def run(*command, folder):
    environment = clean_environment(PYTHONPATH="")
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


@pytest.mark.parametrize("source", [built_wheel, git_url])
def test_an_installed_copy_runs_the_demo(source, pytestconfig, tmp_path):
    venv.create(tmp_path / "venv", with_pip=True, symlinks=True)
    programs = tmp_path / "venv/bin"
    run(programs / "pip", "install", source(pytestconfig.rootpath, tmp_path), folder=tmp_path)

    assert "no_route" in run(programs / "reachctl", "demo", folder=tmp_path)
    assert list(tmp_path.glob("venv/lib/*/site-packages/agent_reach/py.typed"))
