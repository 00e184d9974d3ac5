"""The callers that wait for one hung agent must not use up a sidecar's sockets."""

import contextlib
import resource
import socket

from tests.harness.mesh import Mesh
from tests.system.robustness.no_model import without_a_model

FILES = 256


def test_a_sidecar_started_with_a_low_file_limit_takes_more_callers_than_that(tmp_path):
    usual = resource.getrlimit(resource.RLIMIT_NOFILE)
    with Mesh(tmp_path) as mesh, contextlib.ExitStack() as callers:
        mesh.add_control(*without_a_model(tmp_path))
        resource.setrlimit(resource.RLIMIT_NOFILE, (FILES, usual[1]))
        try:
            sidecar = mesh.add_sidecar()
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, usual)
        for _ in range(FILES + 1):
            last = callers.enter_context(socket.create_connection(("127.0.0.1", sidecar.http.base_url.port)))
        last.sendall(b"GET /healthz HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n")
        assert last.recv(12) == b"HTTP/1.1 200"
