import re
import shutil
import subprocess
import sys
import tomllib

import pytest


@pytest.fixture
def make_demo(pytestconfig, tmp_path):
    """Runs `make demo` with a given Python, in a copy of the files that set the project up."""
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(pytestconfig.rootpath / name, tmp_path)
    shutil.copytree(pytestconfig.rootpath / "scripts", tmp_path / "scripts")
    return lambda python: subprocess.run(
        ["make", "demo", f"PYTHON={python}"], cwd=tmp_path, capture_output=True, text=True
    )


def test_a_missing_python_is_named_with_the_next_step(make_demo, tmp_path):
    done = make_demo(tmp_path / "no-python")

    assert done.returncode != 0
    assert "needs Python 3.11 to 3.14" in done.stderr
    assert "no-python is not found" in done.stderr
    assert "PYTHON=" in done.stderr


@pytest.mark.parametrize("version", [(3, 10, 0), (3, 15, 0)])
def test_an_unfit_python_is_refused_before_anything_is_installed(make_demo, tmp_path, version):
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.version_info = {version}")
    unfit = tmp_path / "unfit-python"
    unfit.write_text(f'#!/bin/sh\nPYTHONPATH="{tmp_path}" exec "{sys.executable}" "$@"\n')
    unfit.chmod(0o755)

    done = make_demo(unfit)

    assert done.returncode != 0
    assert "needs Python 3.11 to 3.14" in done.stderr
    assert not (tmp_path / ".venv").exists()


def test_every_dependency_is_pinned_by_name_and_version(pytestconfig):
    root = pytestconfig.rootpath
    project = tomllib.loads((root / "pyproject.toml").read_text())["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    needed = {re.match(r"[\w.-]+", line)[0].lower() for group in groups for line in group}
    pins = [line for line in (root / "constraints.txt").read_text().splitlines() if not line.startswith("#")]

    assert [pin for pin in pins if not re.fullmatch(r"[\w.-]+==[\w.]+", pin)] == []
    assert needed - {pin.partition("==")[0] for pin in pins} == set(), "Run `make constraints`."
