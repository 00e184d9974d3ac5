"""A real nats-server and a real RabbitMQ on loopback, which can be killed and restarted."""

import atexit
import contextlib
import functools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.harness.etcd import free_ports
from tests.harness.lifecycle import RunsInBlock
from tests.harness.programs import TOOLS, program
from tests.harness.waiting import wait_for


class Broker(RunsInBlock):
    """Keeps its folder and its port across restarts."""

    def __init__(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.processes = folder, []
        self.port, *self.other_ports = free_ports(3)

    def start(self):
        self.launch()
        wait_for(self._listens, 120, type(self).__name__)
        return self

    def kill(self):
        while self.processes:
            process = self.processes.pop()
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        wait_for(lambda: not answers(self.port))

    def spawn(self, *command, environment):
        with (self.folder / "log").open("ab") as log:
            options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, "process_group": 0}
            self.processes.append(subprocess.Popen(command, cwd=self.folder, env=environment, **options))

    def _listens(self):
        assert all(process.poll() is None for process in self.processes), (self.folder / "log").read_text()
        return answers(self.port)


class Nats(Broker):
    def __init__(self, folder, *flags):
        super().__init__(folder)
        self.url, self.flags = f"nats://127.0.0.1:{self.port}", flags

    def launch(self):
        flags = "--addr", "127.0.0.1", "--port", str(self.port), "--jetstream", "--store_dir", self.folder
        self.spawn(nats_server(), *flags, *self.flags, environment={})


class RabbitMq(Broker):
    def __init__(self, folder):
        super().__init__(folder)
        self.url = f"amqp://127.0.0.1:{self.port}"

    def launch(self):
        found, folder = program("rabbitmq-server"), self.folder
        # What is on PATH is a wrapper that switches to the system's user and folders.
        scripts = found.resolve().with_name("rabbitmq-server"), Path("/usr/lib/rabbitmq/bin/rabbitmq-server")
        script = scripts[1] if found.parent == Path("/usr/sbin") and scripts[1].exists() else scripts[0]
        epmd_port, distribution_port = self.other_ports
        (folder / "rabbitmq.conf").write_text(f"listeners.tcp.1 = 127.0.0.1:{self.port}\n")
        (folder / "plugins").write_text("[].\n")
        environment = {
            "PATH": f"{found.parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(folder),
            "LANG": "C.UTF-8",
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(epmd_port),
            "ERL_AFLAGS": "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+S 2 +sbwt none +sbwtdcpu none +sbwtdio none",
            "RABBITMQ_NODENAME": "reach@localhost",
            "RABBITMQ_DIST_PORT": str(distribution_port),
            "RABBITMQ_CONF_ENV_FILE": str(folder / "none"),
            "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(folder / "data"),
            "RABBITMQ_LOG_BASE": str(folder),
            "RABBITMQ_LOGS": "-",
        }
        # Left to RabbitMQ, Erlang's port mapper would be a daemon that outlives the tests.
        self.spawn("epmd", environment=environment)
        wait_for(lambda: answers(epmd_port), what="epmd")
        self.spawn(script, environment=environment)


def answers(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@functools.cache
def nats_server():
    """From conda-forge, else PATH, else unpacked from Debian's package, which needs no root."""
    unpacked = TOOLS / "nats-server-debian"
    if not unpacked.exists():
        try:
            return program("nats-server")
        except pytest.skip.Exception:
            with tempfile.TemporaryDirectory(dir=TOOLS) as folder:
                fetch = "apt-get download nats-server && dpkg-deb --extract nats-server_*.deb files"
                if subprocess.run(fetch, shell=True, cwd=folder, capture_output=True).returncode:
                    raise
                with contextlib.suppress(OSError):  # another run got there first
                    Path(folder, "files").rename(unpacked)
    return next(unpacked.glob("usr/*bin/nats-server"))


@functools.cache
def shared(kind):
    """One running `Nats` or `RabbitMq` for the whole test run."""
    folder = Path(tempfile.mkdtemp(prefix="reach-broker-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    broker = kind(folder)
    atexit.register(broker.kill)
    return broker.start()
