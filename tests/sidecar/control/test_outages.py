"""Calls by name outlast the control plane and its store."""

import contextlib
import json
import shutil
import threading

import httpx
import pytest

from agent_reach.v1 import admin_pb2
from tests.harness.http_agent import HttpAgent
from tests.harness.mesh import Mesh
from tests.harness.problems import problem
from tests.harness.waiting import wait_for

CAPABILITIES = [
    {"name": "pay", "description": "Pay"},
    {"name": "read", "description": "Read", "effects": "read_only"},
]


class Site:
    """Two sidecars on etcd. `near` hosts the agent `here`, and `far` hosts `there`."""

    def __init__(self, mesh, etcd, agent):
        self.mesh, self.etcd, self.agent = mesh, etcd, agent
        self.no_model = {"routing": {"model": str(mesh.folder / "no-model")}}
        (mesh.folder / "no-model").mkdir()
        self.policy_file = mesh.folder / "policy.json"
        self.policy_file.write_text(json.dumps(self.no_model))

    def start(self, replicas=1):
        self.controls = [self.mesh.add_control("--policy", self.policy_file) for _ in range(replicas)]
        self.near, self.far = self.mesh.add_sidecar(), self.mesh.add_sidecar()
        self.host("here", self.near)
        self.host("there", self.far)

    def host(self, name, at):
        at.register(name=name, agent_id=name, endpoint=self.agent.endpoint, capabilities=CAPABILITIES)
        for sidecar in (self.near, self.far):
            sidecar.wait_for_agent(name)

    def send(self, capability, key):
        return self.near.send({"Idempotency-Key": key}, agent="there", capability=capability, payload={})

    def stored(self, control=None):
        listing = (control or self.controls[0]).admin("ListInstances", admin_pb2.ListInstancesRequest())
        return {instance.key.partition("/")[2] for instance in listing.instances if not instance.suspect}

    def wait_for_recovery(self, *names):
        wait_for(lambda: self.send("pay", "recovered").is_success, what="a keyed call")
        wait_for(lambda: self.stored() == {"here", "there", *names}, what="the registry")

    def replica_of(self, sidecar):
        address = sidecar.log().rpartition("Connected to the control plane at ")[2]
        return next(control for control in self.controls if address.startswith(control.address))

    @contextlib.contextmanager
    def calling(self, name="there"):
        """Calls from `near` without a pause, and asserts that no call failed."""
        done, results = threading.Event(), []

        def call():
            with httpx.Client(base_url=self.near.url, trust_env=False, verify=False, timeout=20) as http:
                while not done.wait(0.01):
                    try:
                        reply = http.post("/v1/send", json={"agent": name, "capability": "pay", "payload": 1})
                        results.append("ok" if reply.is_success else reply.text)
                    except httpx.TransportError as error:
                        results.append(repr(error))

        thread = threading.Thread(target=call)
        thread.start()
        try:
            yield
            count = len(results)
            wait_for(lambda: len(results) > count + 2)
        finally:
            done.set()
            thread.join()
        assert set(results) == {"ok"}


@pytest.fixture
def site(tmp_path, etcd):
    with HttpAgent() as agent, Mesh(tmp_path, etcd.urls) as mesh:
        yield Site(mesh, etcd, agent)
        for server in mesh.sidecars + mesh.controls:
            assert "Traceback" not in server.log(), server.log()


def check_only_safe_keyed_calls_go_on(site):
    problem(site.send("pay", "refused"), 503, "unavailable")
    assert site.send("read", "harmless").is_success
    keys = [request.headers["idempotency-key"] for request in site.agent.requests]
    assert (keys.count("refused"), keys.count("harmless")) == (0, 1)


def wait_until_saved(sidecar, name):
    wait_for(lambda: any(f'"{name}"'.encode() in file.read_bytes() for file in sidecar.data.glob("routes*")))


def test_calls_restarts_and_removals_outlast_the_control_plane(site):
    site.start()
    site.host("leaving", site.far)
    wait_until_saved(site.far, "here")
    with site.calling():
        site.controls[0].kill()
        check_only_safe_keyed_calls_go_on(site)
    site.far.kill()
    site.far.start().wait_ready()
    site.far.wait_for_agent("there")
    assert site.far.send(agent="here", capability="pay", payload={}).is_success
    wait_for(lambda: site.near.send(agent="there", capability="pay", payload={}).is_success)
    with site.calling():
        assert site.far.http.delete("/v1/agents/leaving").is_success
        site.controls[0].start()
        site.wait_for_recovery()
        wait_for(lambda: not site.near.agents(name="leaving"))
        wait_for(lambda: site.send("pay", "refused").is_success)


def test_a_replica_serves_snapshots_while_etcd_is_frozen(site):
    site.start()
    with site.calling():
        site.etcd.freeze()
        check_only_safe_keyed_calls_go_on(site)
        newcomer = site.mesh.add_sidecar()
        assert newcomer.send(agent="there", capability="pay", payload={}).is_success
        site.etcd.thaw()
        site.wait_for_recovery()


@pytest.mark.parametrize("replicas", ["running", "restarted"])
@pytest.mark.parametrize("loss", ["wiped", "restored"])
def test_a_store_that_lost_writes_costs_no_route_and_no_policy(site, tmp_path, loss, replicas):
    site.start(replicas=2 if replicas == "running" else 1)
    own_replica = site.mesh.add_control()  # before the backup, so that the epoch alone gives nothing away
    [member] = site.etcd.members
    member.freeze()
    shutil.copytree(member.data, tmp_path / "backup")
    member.thaw()
    site.mesh.apply_policy(**site.no_model, timeout={"process": "7s"})
    policy = site.controls[0].admin("GetPolicy", admin_pb2.GetPolicyRequest()).document
    # Its sidecar is cut off from the control plane, so only `near` remembers that it lives.
    cut_off = site.mesh.add_sidecar(controls=[own_replica])
    site.host("late", cut_off)
    own_replica.kill()

    with site.calling("late"):
        for control in site.controls if replicas == "restarted" else ():
            control.kill()
        site.etcd.kill()
        shutil.rmtree(member.data)
        if loss == "restored":
            shutil.copytree(tmp_path / "backup", member.data)
        site.etcd.start()
        if replicas == "restarted":
            site.near.freeze()  # until the store has counted past the revisions that it lost
            site.controls[0].start()
            for number in range(20):
                site.far.register(
                    name="x", agent_id=f"x{number}", endpoint=site.agent.endpoint, capabilities=CAPABILITIES
                )
            wait_for(lambda: "x19" in site.stored())
            for number in range(20):
                site.far.http.delete(f"/v1/agents/x{number}")
            site.near.thaw()
        site.wait_for_recovery()
        site.host("marker", site.far)
        for control in site.controls:
            assert control.admin("GetPolicy", admin_pb2.GetPolicyRequest()).document == policy
        own_replica.start()
        site.wait_for_recovery("late", "marker")
        site.near.wait_for_agent("late")


def test_a_sidecar_fails_over_from_a_dead_replica_and_from_a_frozen_one(site):
    site.start(replicas=2)
    with site.calling():
        dead = site.replica_of(site.near)
        dead.kill()
        site.host("after_kill", site.far)
        dead.start()
        site.replica_of(site.near).freeze()
        wait_for(lambda: all(site.replica_of(s) is dead for s in (site.near, site.far)), 30, "failover")
        site.host("after_freeze", site.far)
        assert site.send("pay", "key").is_success


def test_changes_that_were_compacted_during_a_disconnect_still_arrive(site):
    site.start()
    site.host("leaving", site.far)
    other = site.mesh.add_control()
    with site.calling():
        site.controls[0].freeze()
        site.etcd.restart()  # which breaks the frozen replica's watch
        newcomer = site.mesh.add_sidecar(controls=[other])
        newcomer.register(name="new", endpoint=site.agent.endpoint, capabilities=CAPABILITIES)
        other.admin("Evict", admin_pb2.EvictRequest(key="default/leaving"))
        with httpx.Client(base_url=site.etcd.urls, trust_env=False, verify=False) as etcd:
            revision = etcd.post("/v3/kv/range", json={"key": "AA=="}).json()["header"]["revision"]
            etcd.post("/v3/kv/compaction", json={"revision": revision}).raise_for_status()
        site.controls[0].thaw()
        site.near.wait_for_agent("new")
        wait_for(lambda: not site.near.agents(name="leaving"))
