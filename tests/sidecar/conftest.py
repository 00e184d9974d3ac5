from tests.harness.pair import mesh, pair, shared_pair  # noqa: F401
