"""A real etcd cluster on loopback, whose members can be killed, frozen and restarted."""

import contextlib
import itertools
import secrets
import shutil
import socket
import subprocess

import httpx
import pytest

from agent_reach._servers.daemon.address import Address
from tests.harness.lifecycle import OneProcess, RunsInBlock
from tests.harness.programs import program
from tests.harness.waiting import wait_for

# Below those that the system hands out, so that nothing takes a port while its server is down.
_PORTS = range(26_000, 32_768)
_candidates = itertools.islice(itertools.cycle(_PORTS), secrets.randbelow(len(_PORTS)), None)


def free_ports(count):
    return list(itertools.islice(filter(_is_free, _candidates), count))


def _is_free(port):
    with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True
    return False


class Member(OneProcess):
    def __init__(self, data, client_port, peer_port, flags, tls):
        self.data, self.address = data, Address("127.0.0.1", client_port)
        self.url, self.peer_url = (
            f"http{'s' if tls else ''}://{self.address}",
            f"http://127.0.0.1:{peer_port}",
        )
        self.process, self._flags, self._tls = None, flags, tls

    def launch(self, cluster):
        flags = {
            "name": self.data.name,
            "data-dir": self.data,
            "listen-client-urls": self.url,
            "advertise-client-urls": self.url,
            "listen-peer-urls": self.peer_url,
            "initial-advertise-peer-urls": self.peer_url,
            "initial-cluster": ",".join(f"{member.data.name}={member.peer_url}" for member in cluster),
            "heartbeat-interval": 50,
            "election-timeout": 500,
        } | self._flags
        command = [program("etcd"), *(f"--{name}={value}" for name, value in flags.items())]
        with self.data.with_suffix(".log").open("ab") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env={})

    def is_healthy(self):
        assert self.process.poll() is None, self.data.with_suffix(".log").read_text()
        return '"true"' in self._get("/health")

    def is_leader(self):
        return "\netcd_server_is_leader 1" in self._get("/metrics")

    def _get(self, path):
        try:
            return httpx.get(self.url + path, timeout=1, trust_env=False, verify=self._tls or False).text
        except httpx.TransportError:
            return ""


class Etcd(RunsInBlock):
    """`with Etcd(folder, 3) as etcd:` gives a running cluster; `etcd.urls` is a value for --etcd."""

    def __init__(self, folder, size=1, *, flags=None, tls=None):
        """`flags` are more of etcd's. With `tls`, an SSL context that it accepts, it serves https."""
        folder.mkdir(parents=True, exist_ok=True)
        ports = free_ports(2 * size)
        self.members = [
            Member(folder / f"etcd{n}", ports[2 * n], ports[2 * n + 1], flags or {}, tls) for n in range(size)
        ]
        self.addresses = [member.address for member in self.members]
        self.urls = ",".join(member.url for member in self.members)

    def start(self):
        """Starts every member that is not running, on its old ports and data."""
        stopped = [m for m in self.members if not m.process or m.process.poll() is not None]
        for member in stopped:
            member.launch(self.members)
        wait_for(lambda: all(member.is_healthy() for member in stopped), 60, "etcd")
        return self

    def leader(self):
        return wait_for(lambda: next(filter(Member.is_leader, self.members), None), what="a leader")

    def kill(self):
        for member in self.members:
            member.kill()

    def freeze(self):
        for member in self.members:
            member.freeze()

    def thaw(self):
        for member in self.members:
            member.thaw()

    def restart(self, *, wipe=False):
        self.kill()
        for member in self.members if wipe else ():
            shutil.rmtree(member.data)
        return self.start()


@pytest.fixture
def etcd(tmp_path):
    """A running etcd of one member."""
    with Etcd(tmp_path / "etcd") as cluster:
        yield cluster
