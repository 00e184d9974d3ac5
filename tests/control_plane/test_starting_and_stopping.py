import socket
import subprocess
import sys

import pytest

from agent_reach.v1 import admin_pb2
from tests.harness.etcd import Etcd
from tests.harness.mesh import BIN, Control, Mesh, clean_environment
from tests.harness.waiting import wait_for


def command(data, *flags):
    return [BIN / "reach-control", "--data", data, "--listen", "127.0.0.1:0", *flags]


def failure(data, *flags):
    ended = subprocess.run(
        command(data, *flags), capture_output=True, text=True, env=clean_environment(), timeout=60
    )
    assert ended.returncode in (1, 2)
    [line] = ended.stderr.splitlines()
    return line


@pytest.fixture
def no_model(tmp_path):
    """Flags that name a model which is not there, so that nothing is downloaded."""
    (tmp_path / "policy.yaml").write_text(f"routing: {{model: {tmp_path}}}")
    return ["--policy", tmp_path / "policy.yaml"]


def test_a_restart_keeps_the_token_and_the_applied_policy(tmp_path, no_model):
    with Mesh(tmp_path) as mesh:
        control = mesh.add_control(*no_model)
        token = control.token_file.read_text()
        assert control.token_file.stat().st_mode & 0o777 == 0o600
        assert "Another process" in failure(control.data)
        seeded = control.admin("GetPolicy", admin_pb2.GetPolicyRequest())
        control.admin("ApplyPolicy", admin_pb2.ApplyPolicyRequest(document=seeded.document, note="by hand"))
        assert control.stop() == 0
        control.start()
        assert control.token_file.read_text() == token
        assert control.admin("GetPolicy", admin_pb2.GetPolicyRequest()).note == "by hand"
        assert "Traceback" not in control.log()


def test_a_bad_start_is_one_line_that_names_the_cause(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "change --listen" in failure(tmp_path, "--listen", f"127.0.0.1:{taken.getsockname()[1]}")
    (tmp_path / "policy.yaml").write_text("timeot: {}")
    assert "Did you mean `timeout`" in failure(tmp_path, "--policy", tmp_path / "policy.yaml")
    assert "http://127.0.0.1:2379" in failure(tmp_path, "--etcd", "localhost")
    (tmp_path / "control.sqlite").write_text("not a database, but long enough to look like one")
    assert "control.sqlite" in failure(tmp_path)


def test_it_waits_for_etcd_and_refuses_a_store_with_another_root(tmp_path, no_model):
    etcd, control = Etcd(tmp_path / "etcd"), Control(tmp_path / "control", [])
    with control.log_file.open("wb") as log:
        control.process = subprocess.Popen(
            command(control.data, "--etcd", etcd.urls, *no_model), stderr=log, env=clean_environment()
        )
    try:
        wait_for(lambda: "Check --etcd" in control.log())
        with etcd:
            wait_for((control.data / "admin.token").exists)
            assert "Replace that file" in failure(tmp_path / "stranger", "--etcd", etcd.urls)
            etcd.freeze()
            assert control.stop() == 0
    finally:
        control.kill()


def test_the_start_up_path_imports_no_model():
    check = "import sys, agent_reach.control_plane.main; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", check], text=True).split()
    assert not {"numpy", "faiss", "onnxruntime"} & set(imported)
