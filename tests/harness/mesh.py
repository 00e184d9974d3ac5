"""A mesh of real processes on loopback."""

import json
import os
import subprocess
import sys
from pathlib import Path

import grpc
import httpx

from agent_reach._servers.daemon.address import Address
from agent_reach._servers.daemon.data_folder import read_addresses
from agent_reach._servers.rpc.channel import CHANNEL_OPTIONS, fetch_root
from agent_reach._servers.rpc.token import Token
from agent_reach.v1 import admin_pb2, admin_pb2_grpc
from tests.harness.etcd import free_ports
from tests.harness.lifecycle import OneProcess
from tests.harness.waiting import wait_for

BIN = Path(sys.executable).parent


def clean_environment(**variables):
    return {name: value for name, value in os.environ.items() if not name.startswith("REACH_")} | variables


class Server(OneProcess):
    """One of the two server programs. It keeps its folder and its ports across restarts."""

    program = ""

    def __init__(self, data, flags, environment=None, programs=BIN):
        self.data, self.flags, self.environment = data, flags, environment or {}
        self.programs = programs
        self.log_file = data.with_suffix(".log")
        self.addresses = {}

    def own_flags(self):
        raise NotImplementedError

    def start(self):
        command = [self.programs / self.program, "--data", self.data, *self.own_flags(), *self.flags]
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(
                command, stdout=log, stderr=log, env=clean_environment(**self.environment)
            )
        self.addresses = wait_for(self._listening, 60, self.program)
        return self

    def _listening(self):
        assert self.process.poll() is None, self.log()
        addresses = read_addresses(self.data)
        return addresses.get("pid") == str(self.process.pid) and addresses

    def log(self):
        return self.log_file.read_text()

    def stop(self):
        self.process.terminate()
        return self.process.wait(30)


class Control(Server):
    program = "reach-control"

    def own_flags(self):
        return ["--listen", self.addresses.get("listen") or f"127.0.0.1:{free_ports(1)[0]}"]

    def start(self):
        super().start()
        self.address, self.token_file = self.addresses["listen"], self.data / "admin.token"
        wait_for(self.token_file.exists)
        return self

    def admin(self, method, request):
        token = Token.read(self.token_file)
        credentials = grpc.ssl_channel_credentials(fetch_root(Address.parse(self.address), token))
        with grpc.secure_channel(self.address, credentials, CHANNEL_OPTIONS) as channel:
            call = getattr(admin_pb2_grpc.AdminStub(channel), method)
            return call(request, metadata=token.metadata(), timeout=20)

    def create_token(self, namespace, agent=""):
        return self.admin("CreateToken", admin_pb2.CreateTokenRequest(namespace=namespace, agent=agent)).token


class Sidecar(Server):
    program = "reach-sidecar"

    def own_flags(self):
        return ["--port", self.addresses.get("url", "").rpartition(":")[2] or str(free_ports(1)[0])]

    def start(self):
        super().start()
        self.url = self.addresses["url"]
        self.http = httpx.Client(base_url=self.url, timeout=170, trust_env=False, verify=False)
        return self

    def wait_ready(self):
        wait_for(lambda: self.http.get("/readyz").is_success, what="the sidecar to be ready")
        return self

    def register(self, **document):
        response = self.http.put("/v1/agents", json=document)
        assert response.status_code == 200, response.text
        return response.json()

    def send(self, headers=None, **request):
        return self.http.post("/v1/send", json=request, headers=headers)

    def agents(self, **filters):
        return self.http.get("/v1/agents", params=filters).json()["agents"]

    def wait_for_agent(self, name, count=1):
        """Waits until exactly `count` healthy instances of `name` are known here."""
        wait_for(lambda: sum(a["status"] == "healthy" for a in self.agents(name=name)) == count, what=name)


class Mesh:
    """Starts servers under one folder, and kills them all on exit. `programs` is the folder that has them."""

    def __init__(self, folder, etcd=None, programs=BIN):
        self.folder, self.etcd, self.programs = folder, etcd, programs
        self.controls, self.sidecars = [], []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for server in self.sidecars + self.controls:
            server.kill()

    def add_control(self, *flags, environment=None):
        """`etcd` is a comma-separated list of URLs. Later replicas get a copy of the first one's root."""
        data = self.folder / f"control{len(self.controls)}"
        if self.controls:
            data.mkdir()
            for file in self.controls[0].data.glob("root*"):
                (data / file.name).write_bytes(file.read_bytes())
        self.controls.append(
            Control(data, [*(["--etcd", self.etcd] if self.etcd else []), *flags], environment, self.programs)
        )
        return self.controls[-1].start()

    def add_sidecar(self, *flags, namespace=None, controls=None, environment=None):
        """A ready sidecar, whose scope is `namespace` or else the whole mesh."""
        controls = controls or self.controls or [self.add_control()]
        data, token_file = self.folder / f"sidecar{len(self.sidecars)}", controls[0].token_file
        if namespace:
            token_file = data.with_suffix(".token")
            token_file.write_text(controls[0].create_token(namespace))
        joining = ["--control", ",".join(control.address for control in controls), "--token-file", token_file]
        self.sidecars.append(Sidecar(data, [*joining, *flags], environment, self.programs))
        return self.sidecars[-1].start().wait_ready()

    def apply_policy(self, **policy):
        """Replaces the policy, and waits until every running sidecar has it."""
        request = admin_pb2.ApplyPolicyRequest(document=json.dumps(policy))
        revision = self.controls[0].admin("ApplyPolicy", request).revision
        running = [sidecar for sidecar in self.sidecars if sidecar.process.poll() is None]
        wait_for(lambda: all(s.http.get("/readyz").json()["policy_revision"] == revision for s in running))
