import select
import threading

import pytest

from tests.harness.http_agent import HttpAgent
from tests.harness.problems import problem
from tests.harness.waiting import wait_for


def start(sidecar, headers=None, **request):
    response = sidecar.http.post("/v1/tasks", json=request, headers=headers)
    assert (response.status_code, response.json()["status"]) == (202, "running"), response.text
    return f"/v1/tasks/{response.json()['id']}"


def ended(sidecar, task):
    return sidecar.http.get(task, params={"wait": 30}).json()


def test_a_task_outlasts_its_connection_and_the_process_timeout(pair):
    release = threading.Event()
    pair.policy(timeout={"process": "10ms"})
    agent = pair.host("a", lambda call: (release.wait(), call.reply({"n": 2**53 + 1})))
    task = start(pair.near, agent="a")
    assert pair.near.http.get(task, params={"wait": "100ms"}).json()["status"] == "running"
    release.set()
    assert ended(pair.near, task)["reply"]["result"] == {"n": 2**53 + 1}
    assert len(agent.requests) == 1
    assert pair.near.http.delete(task).json()["status"] == "succeeded"
    problem(pair.near.http.get(task), 404, "not_found")
    pair.wait_until_idle()


def test_what_cannot_start_is_refused_at_once_and_a_failure_is_kept(pair):
    pair.host("a", lambda call: call.reply("no", 409), capability={"input_schema": {"required": ["id"]}})
    problem(pair.near.http.post("/v1/tasks", json={"agent": "b"}), 404, "not_found")
    problem(pair.near.http.post("/v1/tasks", json={"agent": "a"}), 422, "invalid_payload")
    task = ended(pair.near, start(pair.near, agent="a", payload={"id": 1}))
    assert (task["status"], task["error"]["code"], task["error"]["reply"]) == ("failed", "agent_error", "no")
    pair.wait_until_idle()


def test_cancelling_stops_work_that_is_safe_to_stop(pair):
    stopped = []
    waits = lambda call: stopped.append(select.select([call.connection], [], []))  # noqa: E731
    agent = pair.host("a", waits, capability={"effects": "read_only"})
    task = start(pair.near, agent="a")
    wait_for(lambda: agent.requests)
    assert pair.near.http.delete(task).json()["status"] == "cancelled"
    wait_for(lambda: stopped)
    pair.wait_until_idle()


def test_a_task_takes_its_chain_with_it_and_is_hidden_from_other_namespaces(pair):
    release, tasks = threading.Event(), []

    def handle(call):
        return {"Reach-Context": call.headers["Reach-Context"]}

    def calls_back(call):
        release.wait()
        call.reply(pair.far.send(handle(call), agent="starter").json()["code"])

    pair.host(
        "starter", lambda call: (tasks.append(start(pair.far, handle(call), agent="worker")), call.reply({}))
    )
    pair.host("worker", calls_back)
    pair.host(
        "spy",
        lambda call: call.reply(pair.far.http.get(tasks[0], headers=handle(call)).status_code),
        namespace="other",
    )
    assert pair.near.send(agent="starter", timeout=5).status_code == 200
    assert pair.near.http.get("/v1/status").json()["chain_accounts"] == 1
    assert pair.near.send(agent="spy").json()["result"] == 404
    release.set()
    assert ended(pair.far, tasks[0])["reply"]["result"] == "loop_detected"
    pair.wait_until_idle()


@pytest.mark.parametrize("ends_before_the_restart", [False, True])
def test_a_result_outlives_a_restart_and_the_work_runs_once(mesh, ends_before_the_restart):
    caller, host = mesh.add_sidecar(), mesh.add_sidecar()
    release = threading.Event()
    with HttpAgent(lambda call: (release.wait(), call.reply("paid"))) as agent:
        host.register(name="pay", endpoint=agent.endpoint)
        caller.wait_for_agent("pay")
        task = start(caller, agent="pay")
        wait_for(lambda: agent.requests)
        if ends_before_the_restart:
            release.set()
            ended(caller, task)
        caller.kill()
        caller.start()
        release.set()
        assert ended(caller, task)["reply"]["result"] == "paid"
        assert len(agent.requests) == 1


def test_a_task_has_a_key_unless_the_store_is_down(mesh):
    caller, host = mesh.add_sidecar(), mesh.add_sidecar()
    with HttpAgent(lambda call: call.reply(call.headers["idempotency-key"])) as agent:
        host.register(name="pay", endpoint=agent.endpoint)
        caller.wait_for_agent("pay")
        assert ended(host, start(host, agent="pay"))["reply"]["result"].startswith("task-")
        mesh.controls[0].freeze()
        reply = ended(caller, start(caller, agent="pay"))["reply"]
        assert reply["result"] == reply["message_id"]
