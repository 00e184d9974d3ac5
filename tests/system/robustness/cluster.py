"""The system under test: etcd, control planes, and hosts that each have a sidecar and an agent process.

A proxy stands before each sidecar, before each agent, and between each control plane and each etcd member.
The harness blocks, so it runs in threads while the proxies keep the event loop.
"""

import asyncio
import contextlib
import subprocess
import sys
from pathlib import Path

from agent_reach._servers.daemon.program import allow_many_sockets
from tests.harness.etcd import Etcd, free_ports
from tests.harness.mesh import Mesh
from tests.system.robustness.client import Client
from tests.system.robustness.no_model import without_a_model
from tests.system.robustness.proxy import Proxy

ROOT = Path(__file__).resolve().parents[3]
# Shorter than the defaults, so that a mesh recovers between faults that come every second.
HURRIED = {
    "timeout": {"connect": "1s", "process": "3s", "chain_total": "10s"},
    "retry_policy": {"backoff_base_ms": 50},
    "circuit_breaker": {"recovery": "500ms"},
}


class Host:
    def __init__(self, name, sidecar, link, agent_link):
        self.name, self.sidecar, self.link, self.agent_link = name, sidecar, link, agent_link
        self.client, self.journal = Client(name, sidecar.url), sidecar.data.with_suffix(".journal")
        self.agent = None

    async def start_agent(self):
        arguments = self.name, str(self.agent_link.target_port), self.sidecar.url, self.journal
        command = [sys.executable, "-m", "tests.system.robustness.agent", *arguments]
        self.agent = await asyncio.to_thread(subprocess.Popen, command, stdout=subprocess.PIPE, cwd=ROOT)
        with self.agent.stdout as output:
            assert await asyncio.to_thread(output.readline), f"the agent of {self.name} did not start"
        await self.agent_link.open()

    def kill_agent(self):
        if self.agent:
            self.agent.kill()
            self.agent.wait()
            self.agent_link.close()

    async def stop_agent(self):
        self.agent.terminate()
        assert await asyncio.to_thread(self.agent.wait, 30) == 0
        self.agent_link.close()

    def document(self, name, **effects):
        return {
            "name": name,
            "agent_id": f"{name}-{self.name}",
            "endpoint": f"http://127.0.0.1:{self.agent_link.port}/",
            "capabilities": [{"name": n, "description": n, "effects": e} for n, e in effects.items()],
        }

    async def register(self, *, pay="unsafe"):
        for agent in (
            self.document("teller", pay=pay, quote="idempotent"),
            self.document("broker", order="unsafe"),
        ):
            await asyncio.to_thread(self.sidecar.register, **agent)


class Cluster:
    """`edge` is a sidecar with no agents."""

    def __init__(self, folder, *, members=3, controls=2, replicas=3, policy=HURRIED, plant_leaks=False):
        self.etcd, self.mesh = Etcd(folder / "etcd", members), Mesh(folder)
        self.hosts, self.store_links = [], []
        self._controls, self._replicas, self._policy = controls, replicas, policy
        self._cleanup = contextlib.ExitStack()
        self._environment = {
            "PYTHONPATH": str(Path(__file__).with_name("site")),
            "MEMORY_REPORTS": str(folder),
            "PLANT_LEAKS": "1" if plant_leaks else "",
        }

    async def __aenter__(self):
        try:
            await self._start()
        except BaseException:
            self._cleanup.close()
            raise
        return self

    async def __aexit__(self, *_):
        self._cleanup.close()

    @property
    def clients(self):
        return [self.edge, *(host.client for host in self.hosts)]

    async def wait_for_replicas(self):
        for sidecar in self.mesh.sidecars:
            for name in ("teller", "broker"):
                await asyncio.to_thread(sidecar.wait_for_agent, name, len(self.hosts))

    async def add_bare_sidecar(self, name):
        return self._closing(Client(name, (await self._add(self.mesh.add_sidecar)).url))

    async def _start(self):
        allow_many_sockets()
        await asyncio.to_thread(self._cleanup.enter_context, self.etcd)
        self._cleanup.enter_context(self.mesh)
        policy = without_a_model(self.mesh.folder, **self._policy)
        for _ in range(self._controls):
            links = [self._closing(await Proxy(address.port).open()) for address in self.etcd.addresses]
            self.store_links.append(links)
            urls = ",".join(f"http://127.0.0.1:{link.port}" for link in links)
            await self._add(self.mesh.add_control, "--etcd", urls, *policy)
        self.edge = await self.add_bare_sidecar("edge")
        for number in range(self._replicas):
            await self._add_host(f"host{number}")
        await self.wait_for_replicas()

    async def _add_host(self, name):
        (peer_port,) = free_ports(1)
        link = self._closing(await Proxy(peer_port).open())
        flags = "--peer", f"127.0.0.1:{peer_port}", "--advertise", f"127.0.0.1:{link.port}"
        sidecar = await self._add(self.mesh.add_sidecar, *flags)
        self.hosts.append(host := Host(name, sidecar, link, Proxy(*free_ports(1))))
        self._closing(host.client)
        self._cleanup.callback(host.kill_agent)
        await host.start_agent()
        await host.register()

    async def _add(self, add_server, *flags):
        return await asyncio.to_thread(add_server, *flags, environment=self._environment)

    def _closing(self, thing):
        return self._cleanup.enter_context(contextlib.closing(thing))
