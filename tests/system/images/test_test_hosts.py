"""The harness's hosts must be as closed as the tests that use them assume."""

import sys

import psutil
import pytest

from tests.harness.hosts import Network
from tests.harness.waiting import wait_for

pytestmark = pytest.mark.slow


def test_hosts_reach_each_other_by_name_unless_blocked_and_have_no_way_out(tmp_path):
    with Network(tmp_path) as network:
        a, b = network.add_host("a"), network.add_host("b", "b.svc")
        server = b.start([sys.executable, "-m", "http.server", "80"])
        url = f"http://{b.address}/"
        wait_for(lambda: a.answers(url))
        by_name = a.run([sys.executable, "-c", "import socket; socket.create_connection(('b.svc', 80))"])
        assert by_name.returncode == 0, by_name.stdout
        with network.blocked(a, b, 80):
            assert not a.answers(url)
            assert b.answers(url)
        assert a.answers(url)
        assert [line.split()[0] for line in a.run(["ip", "route"]).stdout.splitlines()] == ["10.213.0.0/24"]
        started = psutil.Process(server.pid).children(recursive=True)
    assert started
    assert not any(process.is_running() for process in started)


def test_a_process_writes_only_to_its_mounts_and_stops_on_sigterm(tmp_path):
    data = tmp_path / "data"
    data.mkdir()
    data.chmod(0o777)
    script = (
        "trap 'exit 7' TERM; touch /x /etc/x /etc/given/x; echo $WORD $(id -u) >/var/data/x; sleep 60 & wait"
    )
    with Network(tmp_path) as network:
        process = network.add_host("a").start(
            ["sh", "-c", script],
            environment={"WORD": "hello"},
            mounts={"/var/data": data},
            read_only={"/etc/given": data},
            user=65532,
        )
        wait_for(lambda: (data / "x").exists() and (data / "x").read_text() == "hello 65532\n")
        assert process.log().count("Read-only file system") == 3
        process.terminate()
        assert process.wait(20) == 7
