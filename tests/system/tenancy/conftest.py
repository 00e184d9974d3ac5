import contextlib

import pytest

from tests.system.tenancy.keyring import Keyring
from tests.system.tenancy.tenants import Tenants


@pytest.fixture(scope="package")
def tenants(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield Tenants(tmp_path_factory.mktemp("tenants"), stack)


@pytest.fixture(scope="package")
def keyring(tenants):
    return Keyring(tenants.control, tenants.folder)
