from tests.harness.pair import pair, shared_pair  # noqa: F401
