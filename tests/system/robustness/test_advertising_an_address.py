"""--advertise, which every host in this suite uses to put a proxy before its sidecar."""

import subprocess

import pytest

from tests.harness.mesh import BIN, clean_environment


@pytest.mark.parametrize("address", ["0.0.0.0:7702", "127.0.0.1:0"])
def test_an_address_that_nobody_could_dial_is_refused(address):
    command = [BIN / "reach-sidecar", "--advertise", address]
    ended = subprocess.run(command, capture_output=True, text=True, env=clean_environment())
    assert ended.returncode == 2
    assert "--advertise needs a host and a port" in ended.stderr
