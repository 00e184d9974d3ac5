from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.system.images.building import Builder

TARGETS = ("sidecar", "control-plane")


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    with Builder(tmp_path_factory.mktemp("buildah")) as builder:
        builder.make_base()
        with ThreadPoolExecutor() as threads:
            built = dict(zip(TARGETS, threads.map(builder.build, TARGETS), strict=True))
        yield built
