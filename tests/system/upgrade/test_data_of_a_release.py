"""A release fills a store and two sidecars' folders, and today's code finds all of it.

Sidecars and the control plane hand each other what the other lacks, which would hide a loss. So each is
first started alone.
"""

import contextlib
import json
import shutil
import threading
from types import SimpleNamespace

import pytest

from tests.harness.etcd import Etcd
from tests.harness.http_agent import HttpAgent
from tests.harness.mesh import BIN, Mesh, Sidecar
from tests.harness.waiting import wait_for
from tests.system.upgrade.programs import MODEL_SECONDS, assert_no_tracebacks, reachctl, route

pytestmark = [pytest.mark.slow, pytest.mark.timeout(2 * MODEL_SECONDS)]

CAPABILITIES = [
    {
        "name": "pay",
        "description": "Pay a supplier's invoice",
        "input_schema": {"type": "object", "required": ["work"]},
    },
    {"name": "balance", "description": "Show an account's balance", "effects": "read_only"},
]
POLICIES = [
    {"timeout": {"chain_total": "30m"}},
    {"timeout": {"chain_total": "40m"}, "chain": {"max_depth": 5}},
]
TAUGHT = "is the blue heron standing in the reeds"  # only feedback can route this
LISTINGS = {
    "policy": ("policy", "get"),
    "history": ("policy", "history"),
    "tokens": ("token", "list"),
    "feedback": ("feedback", "list"),
    "agents": ("agents",),
    "audit": ("audit",),
}


class Teller(HttpAgent):
    """A plain REST agent. An SDK agent would register again, and so hide a lost registration."""

    def __init__(self):
        super().__init__(self._work)
        self.may_finish = threading.Event()

    def runs(self, work):
        return sum(json.loads(request.body)["work"] == work for request in self.requests)

    def _work(self, call):
        work = call.json()["work"]
        if "slow" in work:
            self.may_finish.wait(120)
        call.reply({"receipt": work}, 422 if "refused" in work else 200)


def payment(work):
    return {"agent": "teller", "capability": "pay", "payload": {"work": work}}


def pay_once(sidecar, work):
    return sidecar.send({"idempotency-key": work}, **payment(work))


def start_task(sidecar, work):
    return sidecar.http.post("/v1/tasks", json=payment(work)).raise_for_status().json()["id"]


def task(sidecar, task_id):
    return sidecar.http.get(f"/v1/tasks/{task_id}", params={"wait": "60s"}).json()


def listings(control):
    found = {name: reachctl(control, *command) for name, command in LISTINGS.items()}
    return found | {"agents": documents(found["agents"]["agents"])}


def documents(agents):
    """Without their status, which depends on which sidecars are running."""
    return [{key: value for key, value in agent.items() if key != "status"} for agent in agents]


def assert_kept(before, now, path="the data"):
    """Today's documents may have more keys than a release's, but no other values."""
    if isinstance(before, dict):
        for key, value in before.items():
            assert key in now, f"{path} lacks {key}"
            assert_kept(value, now[key], f"{path}/{key}")
    elif isinstance(before, list):
        assert len(now) == len(before), f"{path} was {before}, and is {now}"
        for number, pair in enumerate(zip(before, now, strict=True)):
            assert_kept(*pair, f"{path}/{number}")
    else:
        assert now == before, path


def fill(mesh, teller):
    """Returns what the release itself says that it holds."""
    control, old = mesh.add_control(), SimpleNamespace(mesh=mesh, teller=teller)
    for number, policy in enumerate(POLICIES):
        reachctl(control, "policy", "apply", "-f", "-", "--note", f"step {number}", stdin=json.dumps(policy))
    for name in ("valid", "revoked"):
        token = reachctl(control, "token", "create", "--namespace", "default")
        (mesh.folder / f"{name}.token").write_text(token["token"])
    reachctl(control, "token", "revoke", token["id"])

    caller, host = mesh.add_sidecar(), mesh.add_sidecar()
    host.register(name="teller", endpoint=teller.endpoint, capabilities=CAPABILITIES)
    caller.wait_for_agent("teller")
    assert route(caller, TAUGHT) is None
    caller.http.post("/v1/feedback", json={"query": TAUGHT, "capability": "balance"}).raise_for_status()

    old.replies = {work: pay_once(caller, work) for work in ("keyed", "keyed and refused")}
    ended = [start_task(caller, work) for work in ("task", "refused task", "slow and cancelled")]
    wait_for(lambda: teller.runs("slow and cancelled"))
    caller.http.delete(f"/v1/tasks/{ended[-1]}").raise_for_status()
    old.ended_tasks = [task(caller, task_id) for task_id in ended]
    assert [one["status"] for one in old.ended_tasks] == ["succeeded", "failed", "cancelled"]

    # The caller's sidecar dies with this task running, so only the host learns how it ends.
    old.running_task = start_task(caller, "slow task")
    wait_for(lambda: teller.runs("slow task"))
    old.ids = [sidecar.http.get("/readyz").json()["sidecar"] for sidecar in mesh.sidecars]
    old.routes = documents(caller.agents())
    caller.kill()
    teller.may_finish.set()
    wait_for(lambda: not host.http.get("/v1/status").json()["inbound_calls"])

    old.listings = listings(control)
    assert all(old.listings.values())
    reachctl(control, "backup", mesh.folder / "mesh.backup")
    assert control.stop() == host.stop() == 0
    return old


@pytest.fixture(scope="module", params=["sqlite", "etcd"])
def old(request, release, tmp_path_factory):
    """A mesh that the release has filled. Its servers are stopped, and will start on today's code."""
    folder = tmp_path_factory.mktemp(request.param)
    with contextlib.ExitStack() as stack:
        etcd = stack.enter_context(Etcd(folder / "etcd")).urls if request.param == "etcd" else None
        mesh = stack.enter_context(Mesh(folder, etcd, programs=release))
        filled = fill(mesh, stack.enter_context(Teller()))
        for each in (mesh, *mesh.controls, *mesh.sidecars):
            each.programs = BIN
        yield filled


@pytest.fixture
def mesh(old):
    with old.mesh:
        yield old.mesh
        assert_no_tracebacks(old.mesh)


def assert_store_is_whole(old, control):
    found = listings(control)
    # Starting and restoring may add entries of their own.
    found["audit"] = [entry for entry in found["audit"] if entry in old.listings["audit"]]
    assert_kept(old.listings, found)
    assert reachctl(control, "agents", token_file=old.mesh.folder / "valid.token")["agents"]
    with pytest.raises(AssertionError, match="was revoked"):
        reachctl(control, "agents", token_file=old.mesh.folder / "revoked.token")


def test_the_control_plane_alone_has_all_that_was_stored(old, mesh):
    assert_store_is_whole(old, mesh.controls[0].start())


def test_the_backup_restores_into_an_empty_store(old, tmp_path):
    (tmp_path / "control0").mkdir()
    shutil.copy(old.mesh.controls[0].data / "root.pem", tmp_path / "control0")
    with contextlib.ExitStack() as stack:
        etcd = old.mesh.etcd and stack.enter_context(Etcd(tmp_path / "etcd")).urls
        mesh = stack.enter_context(Mesh(tmp_path, etcd))
        reachctl(mesh.add_control(), "restore", old.mesh.folder / "mesh.backup")
        assert_store_is_whole(old, mesh.controls[0])
        # A host that has no result for this key can know of it only from the restored claim.
        newcomer = mesh.add_sidecar()
        newcomer.register(name="teller", endpoint=old.teller.endpoint, capabilities=CAPABILITIES)
        assert pay_once(newcomer, "keyed").json()["code"] == "result_unavailable"
        assert old.teller.runs("keyed") == 1
        assert_no_tracebacks(mesh)


def test_sidecars_alone_have_their_identities_routes_agents_and_ended_tasks(old, mesh):
    caller, _ = (sidecar.start().wait_ready() for sidecar in mesh.sidecars)
    ready = [sidecar.http.get("/readyz").json() for sidecar in mesh.sidecars]
    assert [one["sidecar"] for one in ready] == old.ids
    assert [one["policy_revision"] for one in ready] == [len(POLICIES)] * 2
    assert_kept(old.routes, documents(caller.agents()))
    assert_kept(old.ended_tasks, [task(caller, one["id"]) for one in old.ended_tasks])
    assert caller.send(**payment("unkeyed")).json()["result"] == {"receipt": "unkeyed"}


def test_together_they_repeat_no_work_and_follow_the_feedback(old, mesh):
    (control,), (caller, host) = mesh.controls, mesh.sidecars
    for server in (control, host, caller):
        server.start()
    for sidecar in (host, caller):
        wait_for(lambda s=sidecar: s.http.get("/readyz").json().get("control_plane") == "connected")
    caller.wait_for_agent("teller")

    assert task(caller, old.running_task)["reply"]["result"] == {"receipt": "slow task"}
    paid, refused = (pay_once(caller, work).json() for work in old.replies)
    assert (paid["result"], paid["replayed"]) == (old.replies["keyed"].json()["result"], True)
    assert (refused["code"], refused["reply"]) == ("agent_error", {"receipt": "keyed and refused"})
    assert caller.send({"idempotency-key": "keyed"}, **payment("other work")).json()["code"] == "key_reused"
    assert pay_once(caller, "new").json()["result"] == {"receipt": "new"}
    assert {old.teller.runs(json.loads(seen.body)["work"]) for seen in old.teller.requests} == {1}

    assert route(caller, TAUGHT) == "balance"
    assert route(caller, "settle this supplier's bill") == "pay"

    joining = "--control", control.address, "--token-file", mesh.folder / "valid.token"
    with Mesh(mesh.folder) as others:
        others.sidecars.append(newcomer := Sidecar(mesh.folder / "newcomer", joining))
        newcomer.start().wait_ready().wait_for_agent("teller")
