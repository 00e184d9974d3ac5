import tomllib

import pytest

from tests.harness.hosts import Network
from tests.system.images.building import CHECKOUT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]

IMPORT_EVERYTHING = """
import importlib, importlib.metadata, pkgutil
import agent_reach

for module in pkgutil.walk_packages(agent_reach.__path__, "agent_reach."):
    importlib.import_module(module.name)
adapters = importlib.metadata.entry_points(group="agent_reach.adapters")
print(*(adapter.name for adapter in adapters if adapter.load()))
"""


@pytest.fixture
def run_in(tmp_path):
    with Network(tmp_path) as network:
        host = network.add_host("container")

        def run(image, *command):
            done = host.run(command, root=image.root, user=image.user, environment=image.environment)
            assert done.returncode == 0, done.stdout
            return done.stdout

        yield run


def test_every_program_starts_as_an_ordinary_user_on_a_read_only_root(images, run_in):
    for name in PROJECT["scripts"]:
        image = images["sidecar" if name.startswith("reach-sidecar") else "control-plane"]
        assert image.user == 65532
        assert name in run_in(image, name, "--help")


def test_the_sidecar_image_has_every_adapter_and_nothing_of_the_control_plane(images, run_in):
    sidecar = images["sidecar"]
    adapters = run_in(sidecar, "python3", "-c", IMPORT_EVERYTHING).split()
    assert sorted(adapters) == sorted(PROJECT["entry-points"]["agent_reach.adapters"])
    (packages,) = sidecar.root.glob("opt/reach/lib/python3.??/site-packages")
    unwanted = ("numpy", "faiss", "onnx", "onnxruntime", "typer", "rich", "pip", "agent_reach/control_plane")
    assert [name for name in unwanted if (packages / name).exists()] == []
    print("Megabytes over the base:", {name: image.megabytes for name, image in images.items()})
    assert sidecar.megabytes < 150
