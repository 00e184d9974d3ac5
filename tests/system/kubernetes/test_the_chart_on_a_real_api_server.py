"""The API server, helm and kubectl are real. The kubelet's part is played by `kubelet.py`."""

import json
import re
import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from tests.harness.waiting import wait_for
from tests.system.kubernetes.api_server import CHART
from tests.system.kubernetes.kubelet import Pod, pods_of
from tests.system.kubernetes.pods import agent_document, labelled_pod

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600, func_only=True)]

AUDIENCE = "reach.mesh.agent-reach"
LOCAL = "http://127.0.0.1:8899"


def admit(release, pod, namespace="shop"):
    return release.api.request("POST", f"/api/v1/namespaces/{namespace}/pods?dryRun=All", json=pod)


def listed(pod):
    agents = pod.host.request("GET", f"{LOCAL}/v1/agents").json()["agents"]
    return {agent["name"]: agent["namespace"] for agent in agents}


def send(pod, agent, **payload):
    return pod.host.request("POST", f"{LOCAL}/v1/send", json={"agent": agent, "payload": payload}, timeout=60)


@pytest.fixture(scope="module")
def front(release):
    return release.run("shop", labelled_pod("front"))


@pytest.fixture(scope="module")
def invoices(release, front):
    """In another namespace, with its document in a ConfigMap, and its app on the sidecar's usual port."""
    data = {"agent.yaml": agent_document("invoices", 8899)}
    release.api.create("billing", "configmaps", {"metadata": {"name": "invoices"}, "data": data})
    pod = release.run("billing", labelled_pod("invoices", {"agent-reach/agent-config-map": "invoices"}, 8899))
    wait_for(lambda: "invoices" in listed(front), 60)
    return pod


def test_it_installs_under_restricted_with_no_warning(release):
    unsafe = labelled_pod("unsafe")
    del unsafe["spec"]["containers"][0]["securityContext"]

    assert "violates PodSecurity" in admit(release, unsafe).text
    assert release.installed.stderr == ""
    assert len(release.pods) == 5
    assert all(not pod.sidecars for pod in release.pods.values())


def test_the_control_plane_may_only_review_tokens(release):
    def rights(account):
        as_account = f"--as=system:serviceaccount:mesh:{account}"
        lines = release.api.kubectl("auth", "can-i", "--list", "-n", "mesh", as_account).stdout.splitlines()
        return {" ".join(line.split()) for line in lines}

    assert rights("reach-control") - rights("default") == {
        "tokenreviews.authentication.k8s.io [] [] [create]"
    }


def test_etcd_answers_only_a_client_with_its_certificate(release):
    member = "reach-etcd-0.reach-etcd.mesh.svc"
    ask = (
        "import ssl, sys, urllib.request as r;"
        "tls = ssl.create_default_context(cafile='/etc/reach/etcd-ca.crt');"
        "sys.argv[1:] and tls.load_cert_chain(*sys.argv[1:]);"
        f"print(r.urlopen('https://{member}:2379/version', context=tls).read())"
    )

    known = release.control.exec("python", "-c", ask, "/etc/reach/etcd.crt", "/etc/reach/etcd.key")
    unknown = release.control.exec("python", "-c", ask)

    assert "etcdserver" in known.stdout
    assert unknown.returncode == 1
    assert "CERTIFICATE_VERIFY_FAILED" not in unknown.stdout


def test_the_webhook_and_reachctl_inject_make_the_same_pod(release, tmp_path):
    pod = labelled_pod("same", automountServiceAccountToken=False)
    (tmp_path / "pod.yaml").write_text(json.dumps(pod))
    settings = release.api.kubectl(
        "-n", "mesh", "get", "cm", "reach-injector", "-o=jsonpath={.data.settings}"
    )
    (tmp_path / "settings").write_text(settings.stdout)
    command = ["reachctl", "inject", "-f", "/in/pod.yaml", "--settings", "/in/settings"]
    offline = release.api.host.run(command, read_only={"/in": tmp_path}).stdout

    online = admit(release, pod).json()
    again = release.api.kubectl("-n", "shop", "create", "--dry-run=server", "-o=json", "-f-", stdin=offline)

    assert [one["name"] for one in online["spec"]["initContainers"]] == ["reach-sidecar"]
    assert json.loads(again.stdout)["spec"] == online["spec"]
    assert json.loads(again.stdout)["metadata"]["annotations"] == online["metadata"]["annotations"]


def test_a_pod_without_the_label_is_left_alone(release):
    pod = labelled_pod("plain")
    del pod["metadata"]["labels"]

    assert "initContainers" not in admit(release, pod).json()["spec"]


def test_a_bad_annotation_is_refused_at_admission(release):
    pod = labelled_pod("bad", {"agent-reach/agent": "name: a\nendpoint: http://127.0.0.1:1\nweight: heavy"})

    reply = admit(release, pod)

    assert reply.status_code == 400
    assert "The annotation agent-reach/agent: The agent document is invalid at `weight`" in reply.text


def test_a_call_goes_from_one_pod_to_another(front, invoices):
    reply = send(front, "invoices")

    assert reply.json()["result"] == {"served_by": "invoices.billing"}
    assert listed(front) == {"front": "shop", "invoices": "shop/billing"}
    assert all(pod.sidecars[0].passes("livenessProbe") for pod in (front, invoices))


def test_another_pod_can_probe_a_sidecar_but_not_read_its_metrics(front, invoices):
    def status(path):
        return invoices.host.request("GET", f"http://{front.host.address}:8897{path}").status_code

    assert (status("/readyz"), status("/metrics")) == (200, 404)


@pytest.mark.parametrize(
    ("namespace", "account", "audiences", "refusal"),
    [
        ("shop", "default", ["vault"], f"with the audience `{AUDIENCE}`"),
        ("shop", "default", [], f"with the audience `{AUDIENCE}`"),
        ("billing", "outsider", [AUDIENCE], "does not let `outsider` of `billing` join"),
    ],
    ids=["another audience", "the API server's audience", "refused by the policy"],
)
def test_other_tokens_do_not_join(release, front, tmp_path, namespace, account, audiences, refusal):
    if account != "default":
        release.api.create(namespace, "serviceaccounts", {"metadata": {"name": account}})
    token = release.api.token_for(namespace, account, audiences=audiences)
    (tmp_path / "token").write_text(token)
    (tmp_path / "root").write_text(front.metadata["annotations"]["agent-reach/root"])
    flags = (
        "--control=reach-control.mesh.svc:7700 --token-file=/in/token --root-file=/in/root --data=/in/data"
    )

    done = front.host.run(["reach-sidecar", "--port=0", *flags.split()], mounts={"/in": tmp_path})

    assert done.returncode == 1
    assert refusal in done.stdout
    assert token not in done.stdout + release.control.process.log()


def test_doctor_names_a_blocked_path(release, front, invoices):
    def checkup():
        return json.loads(front.apps[0].exec("reachctl", "doctor", "-o", "json").stdout)

    assert "peer" not in checkup()["broken"]
    assert "ok         peer" in invoices.sidecars[0].exec("reach-sidecar-doctor").stdout
    with front.host.network.blocked(front.host, invoices.host):
        findings = checkup()["findings"]

    [blocked] = [one for one in findings if (one["leg"], one["status"]) == ("peer", "broken")]
    assert f"{invoices.host.address}:8898" in json.dumps(blocked)
    assert "networkpolicy" in json.dumps(blocked).lower().replace(" ", "")


def test_the_notes_give_a_working_reachctl(release, invoices, tmp_path):
    listing, reading = re.findall(r"exec deploy/reach-control -- ([\w/. ]+)", release.installed.stdout)
    [own_copy] = re.findall(r"reachctl --control .* agents", release.installed.stdout)
    (tmp_path / "admin.token").write_text(release.control.exec(*shlex.split(reading)).stdout)

    inside = release.control.exec(*shlex.split(listing))
    # A forwarded port ends on the pod's loopback.
    outside = release.control.pod.host.run(["sh", "-c", f"cd /in && {own_copy}"], read_only={"/in": tmp_path})

    assert "invoices" in inside.stdout
    assert "invoices" in outside.stdout


def test_helm_test_passes_and_its_sidecar_ends_with_it(release):
    path = "/api/v1/namespaces/mesh/pods/reach-test"
    with ThreadPoolExecutor(1) as thread:
        testing = thread.submit(release.api.helm, "test", "reach", "-n", "mesh")
        wait_for(lambda: testing.done() or release.api.request("GET", path).is_success, 60)
        pod = Pod(release.api, release.api.get("mesh", "pods/reach-test")).start()
        status = {"phase": "Failed" if pod.apps[0].process.wait(60) else "Succeeded"}
        headers = {"content-type": "application/merge-patch+json"}
        release.api.request("PATCH", f"{path}/status", json={"status": status}, headers=headers)

        assert status == {"phase": "Succeeded"}, pod.apps[0].process.log()
        assert "Succeeded" in testing.result().stdout
    assert pod.sidecars[0].stop() == 0


def test_a_stopping_pod_leaves_the_mesh_and_then_finishes_its_calls(release, front, invoices):
    leaving = release.run("shop", labelled_pod("leaving"))
    wait_for(lambda: "leaving" in listed(front), 60)
    with ThreadPoolExecutor() as threads:
        call = threads.submit(send, front, "leaving", hold=True, then={"agent": "invoices", "payload": {}})
        wait_for(lambda: leaving.host.answers("http://127.0.0.1:9011/holding"))
        app = threads.submit(leaving.apps[0].stop)
        hook = threads.submit(leaving.sidecars[0].pre_stop)
        wait_for(lambda: "leaving" not in listed(front), 60)
        assert not hook.done()
        assert not app.done()
        leaving.host.request("GET", "http://127.0.0.1:9011/release")

        assert call.result().json()["result"]["then"] == {"served_by": "invoices.billing"}
        hook.result()
        assert app.result() == 143
    assert leaving.sidecars[0].stop() == 0


def test_an_apps_hook_alone_starts_no_drain(front):
    front.apps[0].pre_stop()

    assert front.sidecars[0].passes("readinessProbe")


def test_an_upgrade_keeps_the_root_the_tokens_and_the_certificates(release, front, invoices, tmp_path):
    def secrets():
        found = release.api.get("mesh", "secrets?labelSelector=app.kubernetes.io/name=agent-reach")["items"]
        return {secret["metadata"]["name"]: secret["data"] for secret in found}

    before = secrets()
    (tmp_path / "admin.token").write_text(release.control.exec("cat", "/var/lib/reach/admin.token").stdout)
    changes = "images.tag=next,jaeger.enabled=true,policy.chain.max_depth=3"

    done = release.api.helm("upgrade", "reach", CHART, "-n", "mesh", *release.values, "--set", changes)

    assert done.stderr == ""
    assert sorted(before) == ["reach-etcd", "reach-etcd-client", "reach-injector", "reach-root"]
    assert secrets() == before
    pods = {pod["metadata"]["name"]: pod for workload in release.workloads() for pod in pods_of(workload)}
    for name, pod in pods.items():
        pod["metadata"]["name"] = f"{name}-next"
        assert admit(release, pod, "mesh").status_code == 201
    release.pods["reach-injector-0"].fill_volumes()
    sidecar = admit(release, labelled_pod("later")).json()["spec"]["initContainers"][0]
    assert sidecar["image"] == "localhost/agent-reach/sidecar:next"

    replica = release.run("mesh", pods["reach-control-0"])
    command = [
        "reachctl",
        "--control=127.0.0.1:7700",
        "--token-file=/in/admin.token",
        "policy",
        "get",
        "--output=json",
    ]
    assert re.search(r'"max_depth": 3\b', replica.host.run(command, read_only={"/in": tmp_path}).stdout)
    wait_for(lambda: send(front, "invoices").is_success, 60)


def test_the_values_replace_an_applied_policy_only_when_they_change(release):
    def policy_after_upgrade(name, *values):
        release.api.helm("upgrade", "reach", CHART, "-n", "mesh", *values)
        [workload] = [one for one in release.workloads() if one["metadata"]["name"] == "reach-control"]
        pod = next(pods_of(workload))
        pod["metadata"]["name"] = name
        [replica] = release.run("mesh", pod).apps
        policy = json.loads(replica.exec("reachctl", "policy", "get", "--output=json").stdout)
        replica.process.kill()
        return policy

    granted = {"routing": {"model": "/tmp"}, "grants": [{"from": "a", "to": "b"}]}
    apply = f"echo '{json.dumps(granted)}' | reachctl policy apply -f -"
    assert release.control.exec("sh", "-c", apply).returncode == 0

    assert policy_after_upgrade("unrelated", "--reuse-values", "--set=images.tag=later")["grants"]
    # Offline, so that the default model is not fetched.
    emptied = policy_after_upgrade("emptied", "--reset-values", "--set=model.source=image")
    assert emptied["grants"] == []


def test_a_root_under_another_key_stops_the_install_and_is_kept(release):
    api = release.api
    api.add_namespace("misnamed")
    secret = {"metadata": {"name": "own-root"}, "stringData": {"my-root.pem": "the only copy"}}
    before = api.create("misnamed", "secrets", secret)

    refusal = api.helm("install", "own", CHART, "-n", "misnamed", check=False)

    assert "--from-file=root.pem=FILE" in refusal.stderr
    assert api.get("misnamed", "secrets/own-root") == before


def test_the_root_outlives_an_uninstall_and_is_never_replaced(release):
    api = release.api
    api.add_namespace("other")
    try:
        api.helm("install", "again", CHART, "-n", "other")
        root = api.get("other", "secrets/again-root")["data"]
        api.helm("uninstall", "again", "-n", "other")
        api.helm("install", "again", CHART, "-n", "other")
        assert api.get("other", "secrets/again-root")["data"] == root

        api.kubectl("-n", "other", "delete", "secret", "again-root")
        refusal = api.helm("upgrade", "again", CHART, "-n", "other", check=False)
        assert "Put the Secret back from your backup" in refusal.stderr
    finally:  # its webhook does not run, and would refuse the other tests' pods
        api.helm("uninstall", "again", "-n", "other")


def test_an_outside_etcd_a_model_volume_and_monitors_render(release):
    values = {
        "etcd.external": {
            "endpoints": ["https://db:2379"],
            "caSecret": "ca",
            "user": "u",
            "passwordSecret": "p",
        },
        "model": {"source": "volume", "volume": {"persistentVolumeClaim": {"claimName": "models"}}},
        "sidecar.metrics": True,
        "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
    }
    flags = [f"--set-json={name}={json.dumps(value)}" for name, value in values.items()]
    rendered = release.api.helm("template", "outside", CHART, "-n", "shop", "--skip-tests", *flags).stdout
    documents = list(filter(None, yaml.safe_load_all(rendered)))
    monitors = [one for one in documents if one["kind"].endswith("Monitor")]
    built_in = yaml.safe_dump_all(one for one in documents if one not in monitors)

    done = release.api.kubectl("create", "--dry-run=server", "--warnings-as-errors", "-f-", stdin=built_in)

    assert "deployment.apps/outside-control" in done.stdout
    assert "etcd" not in done.stdout
    assert "--etcd=https://db:2379" in built_in
    assert "claimName: models" in built_in
    assert [one["metadata"]["labels"]["release"] for one in monitors] == ["prometheus"] * 2
