import os
from pathlib import Path

import pytest

# The Makefile lists the releases, and installs each in an environment of its own.
_VENVS = [Path(folder).absolute() for folder in os.environ.get("RELEASE_VENVS", "").split()]


@pytest.fixture(scope="module", params=_VENVS or [None], ids=lambda venv: venv and venv.name)
def release(request):
    """The folder that has a release's programs, and its Python."""
    if not request.param:
        pytest.skip("Run `make test-upgrade`, which installs the releases.")
    return request.param / "bin"
