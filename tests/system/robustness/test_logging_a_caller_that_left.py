"""A gRPC caller that leaves as its reply is sent is no error of the server's."""

import subprocess
import sys

LOG_TWO_ERRORS = """
import logging
from grpc._cython.cygrpc import ExecuteBatchError
from agent_reach._servers.daemon.logs import configure_logging

configure_logging("info")
logging.getLogger("grpc._cython.cygrpc").error("the caller left", exc_info=ExecuteBatchError())
logging.getLogger("grpc._cython.cygrpc").error("a real fault", exc_info=KeyError())
"""


def test_only_the_real_fault_is_logged():
    log = subprocess.run([sys.executable, "-c", LOG_TWO_ERRORS], capture_output=True, check=True).stderr
    assert b"a real fault" in log
    assert b"the caller left" not in log
