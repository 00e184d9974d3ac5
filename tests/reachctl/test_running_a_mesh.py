"""`reachctl up` and the demo, as the programs that people run."""

import contextlib
import os
import re
import signal
import socket
import subprocess

import psutil
import pytest
from rich.cells import cell_len

from agent_reach.errors import Unavailable
from agent_reach.reachctl.clients.running_meshes import running_meshes
from agent_reach.reachctl.demo.reporter import Reporter
from tests.harness.http_agent import HttpAgent
from tests.harness.mesh import BIN
from tests.harness.waiting import wait_for


class Program:
    def __init__(self, command, log, variables):
        self.log = log
        with log.open("w") as output:
            self.process = subprocess.Popen(command, stdout=output, stderr=output, env=os.environ | variables)

    def output(self):
        return self.log.read_text()

    def wait_to_say(self, pattern):
        def said():
            assert self.process.poll() is None, self.output()
            return re.search(pattern, self.output())

        return wait_for(said, 170)

    def children(self):
        return psutil.Process(self.process.pid).children()

    def end(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(40)


@pytest.fixture
def start(tmp_path):
    programs = []

    def run(*command, **variables):
        programs.append(Program(command, tmp_path / f"{len(programs)}.log", variables))
        return programs[-1]

    yield run
    for program in reversed(programs):
        program.end()


@pytest.fixture
def up(start):
    def run(*flags):
        program = start(BIN / "reachctl", "up", "--port", "0", *flags, PATH="")
        program.wait_to_say("Ctrl-C stops it")
        return program

    return run


def ended(processes):
    def alive(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    return not any(map(alive, processes))


def test_meshes_run_side_by_side_and_a_killed_one_leaves_no_orphans(up, reachctl, tmp_path):
    def depth():
        return reachctl("policy", "get", "-o", "json").json()["chain"]["max_depth"]

    (tmp_path / "policy.yaml").write_text("chain: {max_depth: 3}")
    first, second = up("--policy", tmp_path / "policy.yaml"), up()
    assert depth() == 8

    servers = second.children()
    second.end(signal.SIGKILL)
    assert len(servers) == 2
    wait_for(lambda: ended(servers))
    assert depth() == 3

    servers = first.children()
    assert first.end(signal.SIGINT) == 0
    assert ended(servers)
    assert running_meshes() == []

    up()
    assert depth() == 3


def test_when_one_server_dies_the_other_is_stopped(up, tmp_path):
    program = up("--data", tmp_path / "data")
    assert [mesh.token_file for mesh in running_meshes()] == [str(tmp_path / "data/admin.token")]
    servers = program.children()

    next(server for server in servers if "reach-control" in server.cmdline()).kill()

    assert program.process.wait(40) == 1
    assert ended(servers)
    assert "reach-control was ended by signal 9" in program.output()


def test_a_port_in_use_is_named(reachctl):
    with socket.create_server(("127.0.0.1", 0)) as holder:
        result = reachctl("up", "--port", holder.getsockname()[1])

    assert result.status == 4
    assert "--port" in result.err


def test_a_data_folder_that_cannot_be_made_is_named(start, tmp_path):
    (tmp_path / "file").touch()

    program = start(BIN / "reachctl", "up", "--port", "0", "--data", tmp_path / "file/data")

    assert program.process.wait(60) == 1
    assert "Choose another --data" in program.output()
    assert "Traceback" not in program.output()


def test_the_demo_holds_and_stays_up_for_a_bare_reachctl(start, reachctl, nobody):
    demo = start(
        BIN / "reachctl",
        "demo",
        "--keep",
        REACH_ETCD=f"http://{nobody}",
        COLUMNS="80",
        TTY_COMPATIBLE="1",
        TERM="xterm",
    )
    demo.wait_to_say("Ctrl-C stops it")
    story = re.sub(r"\x1b\[[0-9;?]*\w", "", demo.output()).partition("The mesh is up")[0]
    assert "All 14 checks held" in story, story
    assert max(map(cell_len, story.splitlines())) <= 80

    agents = reachctl("agents", "-o", "json").json()["agents"]
    assert (len(agents), len({agent["sidecar"] for agent in agents})) == (6, 2)
    assert "was cancelled" in reachctl("call", "-q", "where is my parcel A-1002?").out

    processes, token_file = demo.children(), running_meshes()[0].token_file
    assert demo.end() == 0
    assert len(processes) == 9
    assert ended(processes)
    assert not os.path.exists(token_file)


def test_an_unexpected_error_fails_a_step_of_the_demo(capsys):
    reporter = Reporter()
    with reporter.step("a call"):
        raise Unavailable("It is down.")
    reporter.conclude()

    assert reporter.failures == 1
    assert "1 of 1 checks failed" in capsys.readouterr().out


def test_up_says_that_it_is_waiting_for_etcd(start, nobody):
    program = start(BIN / "reachctl", "up", "--port", "0", "--etcd", f"http://{nobody}")

    program.wait_to_say(f"Waiting for etcd at http://{nobody}.*Start etcd there")

    assert program.end(signal.SIGINT) == 0


def test_up_gives_its_sidecar_credentials_and_allowed_hosts(up, reachctl, tmp_path):
    config, document = tmp_path / "config.yaml", tmp_path / "agent.yaml"
    assert "Cannot read" in reachctl("up", "--port", "0", "--config", config).err
    with HttpAgent() as service:
        config.write_text(f"credentials: {{key: {{endpoint: '{service.endpoint}', headers: {{X-Key: k}}}}}}")
        document.write_text(f"{{name: a, endpoint: '{service.endpoint}', credential: key}}")
        program = up("--config", config, "--allow-endpoint", "*.test,b.test")
        assert [reachctl("register", "-f", document).status, reachctl("call", "a").status] == [0, 0]
        assert service.requests[0].headers["X-Key"] == "k"
    flags = {flag for child in program.children() for flag in child.cmdline()}
    assert {"--allow-endpoint=*.test", "--allow-endpoint=b.test"} <= flags
