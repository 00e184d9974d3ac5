"""Several hosts on this machine: network namespaces on one bridge, with no route out. Needs Linux and root.

    with Network(tmp_path) as network:
        a, b = network.add_host("a"), network.add_host("b", "b.default.svc")
        b.start(["reach-sidecar"], environment={...}, mounts={"/data": folder}, user=65532)
        a.run(["reachctl", "agents"]).stdout
        a.request("GET", "http://127.0.0.1:8899/readyz").json()
        with network.blocked(a, b):
            ...

No namespace has a name: each lives only as long as its processes, and those die with the test's process.
"""

import contextlib
import ctypes
import json
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from tests.harness.mesh import BIN

_CONTAIN = Path(__file__).with_name("contain.py")
_PATH = f"{BIN}:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_CLONE_NEWNET = 0x40000000


def _tool(name):
    return shutil.which(name, path=_PATH) or pytest.skip("Install iproute2, nftables and util-linux.")


class _Namespace:
    """Held open by a process that ends when its standard input does."""

    def __init__(self):
        command = [_tool("unshare"), "--net", "sh", "-c", "echo made; exec cat"]
        self.holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        if not self.holder.stdout.readline():
            pytest.skip("Cannot make a network namespace. Run as root.")
        self.path = f"/proc/{self.holder.pid}/ns/net"
        self.enter = [_tool("nsenter"), f"--net={self.path}"]
        self.ip("link set lo up")

    def ip(self, *commands):
        self._configure(["ip", "-batch", "-"], "\n".join(commands))

    def nft(self, rules):
        self._configure(["nft", "-f", "-"], rules)

    def _configure(self, command, script):
        command = [*self.enter, _tool(command[0]), *command[1:]]
        done = subprocess.run(command, input=script + "\n", capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    def close(self):
        self.holder.communicate()


class Process(subprocess.Popen):
    """`terminate` and `wait` reach the command itself, and all that it started ends with it."""

    log_file: Path

    def log(self):
        return self.log_file.read_text(errors="replace")

    def send_signal(self, number):
        if self.poll() is None:
            children = Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text().split()
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(children[0]) if children else self.pid, number)


class Host:
    def __init__(self, network, names, address):
        self.network, self.names, self.name, self.address = network, names, names[0], address
        self.namespace = _Namespace()

    def start(self, command, *, environment=None, mounts=None, read_only=None, user=0, root=None):
        """Starts `command` as a container would, and returns its `Process`.

        It gets only the variables in `environment`, and a PATH with this checkout's programs. `mounts` and
        `read_only` map paths that it sees to folders or files here; it can write only to `mounts`, which must
        be open to `user`. It sees this machine's files, or only those in the folder `root`.
        """
        folder = Path(tempfile.mkdtemp(prefix=f"{self.name}-", dir=self.network.folder))
        container = {
            "command": [str(word) for word in command],
            "environment": {"PATH": _PATH} | {k: str(v) for k, v in (environment or {}).items()},
            "mounts": mounts or {},
            "read_only": {"/etc/hosts": self.network.hosts_file, "/etc/resolv.conf": self.network.no_dns}
            | (read_only or {}),
            "user": user,
            "root": root,
            "hostname": self.name,
            "scratch": folder / "scratch",
        }
        (folder / "container.json").write_text(json.dumps(container, default=str))
        isolate = [_tool("unshare"), "--mount", "--uts", "--pid", "--fork", "--kill-child"]
        tether = [_tool("setpriv"), "--pdeathsig", "KILL"]
        contain = [sys.executable, "-I", _CONTAIN, folder / "container.json"]
        with (folder / "log").open("wb") as log:
            process = Process(
                [*tether, *self.namespace.enter, *isolate, *contain],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={"PATH": _PATH},
            )
        process.log_file = folder / "log"
        self.network.processes.append(process)
        return process

    def run(self, command, *, timeout=60, **options):
        """`start`, to its end. `stdout` holds both of its streams."""
        process = self.start(command, **options)
        return subprocess.CompletedProcess(command, process.wait(timeout), process.log())

    def call(self, function):
        """Calls `function` on a thread whose new sockets are this host's. Names do not resolve there."""

        def inside():
            with open(self.namespace.path) as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), _CLONE_NEWNET) == 0
            return function()

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(inside).result()

    def request(self, method, url, *, timeout=30, **options):
        """An httpx request from this host, to an address."""
        return self.call(
            lambda: httpx.request(method, url, timeout=timeout, trust_env=False, verify=False, **options)
        )

    def answers(self, url):
        """Whether a GET from this host succeeds."""
        try:
            return self.request("GET", url, timeout=2).is_success
        except httpx.TransportError:
            return False


class Network:
    def __init__(self, folder):
        self.folder = Path(tempfile.mkdtemp(prefix="network-", dir=folder))
        self.hosts, self.processes = {}, []
        self.hosts_file, self.no_dns = self.folder / "hosts", self.folder / "resolv.conf"
        self.hosts_file.write_text("127.0.0.1 localhost\n")
        self.no_dns.write_text("nameserver 127.0.0.1\n")

    def __enter__(self):
        self._switch = _Namespace()
        self._switch.ip("link add bridge0 type bridge", "link set bridge0 up")
        return self

    def __exit__(self, kind, *_):
        for process in self.processes:
            process.kill()
        for process in self.processes:
            process.wait()
            if kind:
                print(f"--- {process.log_file}\n{process.log()[-3000:]}")
        for host in self.hosts.values():
            host.namespace.close()
        self._switch.close()

    def add_host(self, name, *aliases):
        number = len(self.hosts) + 2
        host = self.hosts[name] = Host(self, (name, *aliases), f"10.213.0.{number}")
        self._switch.ip(
            f"link add port{number} type veth peer name eth0 netns {host.namespace.holder.pid}",
            f"link set port{number} master bridge0 up",
        )
        host.namespace.ip(f"address add {host.address}/24 dev eth0", "link set eth0 up")
        self.add_names(host, name, *aliases)
        return host

    def add_names(self, host, *names):
        """Running processes see them too. A name given to several hosts resolves to them all."""
        with self.hosts_file.open("a") as file:
            file.write(f"{host.address} {' '.join(names)}\n")

    def block(self, source, target, port=None):
        """Drops what `source` sends to `target`, or to one TCP port of it, as a network policy would."""
        table = f"ip blocked_{source.address.rpartition('.')[2]}_{port or 'all'}"
        rule = f"ip saddr {source.address} {f'tcp dport {port}' if port else ''} drop"
        target.namespace.nft(
            f"table {table} {{ chain in {{ type filter hook input priority 0; {rule}; }}; }}"
        )
        return table

    @contextlib.contextmanager
    def blocked(self, source, target, port=None):
        """`block`, for the length of a `with`."""
        table = self.block(source, target, port)
        try:
            yield
        finally:
            target.namespace.nft(f"delete table {table}")
