import base64
import copy
import json
import subprocess

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from agent_reach.errors import InvalidRequest
from agent_reach.injector.admission import answer_review
from agent_reach.injector.manifests import inject_into_manifests
from agent_reach.injector.pod import inject
from agent_reach.injector.settings import Settings
from agent_reach.model.codec import to_json
from tests.harness.mesh import BIN
from tests.system.kubernetes.pods import agent_document, labelled_pod

SETTINGS = Settings(image="sidecar", control="control:7700", audience="mesh", root="BEGIN CERTIFICATE\n")
JOB = """\
apiVersion: batch/v1
kind: CronJob
metadata: {name: nightly}
spec:
  jobTemplate:
    spec:
      template:
        metadata:
          labels: {agent-reach/inject: "true"}
        spec:
          containers:
            - {name: one, env: &shared [{name: A, value: "y"}, {name: B, value: "1e3"}], stdin: yes}
            - {name: two, env: *shared}
          volumes:
            - {name: key, secret: {defaultMode: 0440}}
---
apiVersion: v1
kind: ConfigMap
data: {day: 2026-01-02, at: "1:30", 名字: 发票}
"""


def flags_of(pod):
    return dict(flag.split("=", 1) for flag in pod["spec"]["initContainers"][0]["args"])


def test_the_sidecar_is_native_and_comes_before_other_init_containers():
    pod = labelled_pod("a", initContainers=[{"name": "migrate"}], restartPolicy="Never")

    sidecar, migrate = inject(pod, SETTINGS)["spec"]["initContainers"]

    assert (sidecar["name"], sidecar["restartPolicy"]) == ("reach-sidecar", "Always")
    assert migrate["env"] == [{"name": "REACH_URL", "value": "http://127.0.0.1:8899"}]


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.sampled_from([80, 8896, 8897, 8898, 8899, 18896, 18897]), min_size=4, max_size=4))
def test_it_keeps_off_the_apps_ports_changes_no_input_and_is_idempotent(used):
    annotations = {
        "agent-reach/agent": agent_document("a", used[0]),
        "agent-reach/app-ports": f"1, {used[1]}",
    }
    pod = labelled_pod("a", annotations, used[2])
    pod["spec"]["containers"][0]["livenessProbe"] = {"tcpSocket": {"port": used[3]}}
    before = copy.deepcopy(pod)

    injected = inject(pod, SETTINGS)

    ports = [
        int(flags_of(injected)[flag].split(":")[-1]) for flag in ("--port", "--peer", "--probes", "--hold")
    ]
    assert len(set(ports) - set(used)) == 4
    assert injected["spec"]["containers"][0]["env"][0]["value"] == f"http://127.0.0.1:{ports[0]}"
    assert pod == before
    assert inject(injected, SETTINGS) is injected


@pytest.mark.parametrize(
    ("grace", "extended", "drain"), [(None, 40, "30s"), (300, 310, "300s"), (0, 0, "1s")]
)
def test_calls_get_the_whole_grace_period_and_the_app_time_to_exit(grace, extended, drain):
    injected = inject(labelled_pod("a", terminationGracePeriodSeconds=grace), SETTINGS)

    assert injected["spec"]["terminationGracePeriodSeconds"] == extended
    assert flags_of(injected)["--drain"] == drain
    assert injected["spec"]["containers"][0]["lifecycle"] == {"preStop": {"httpGet": {"port": 8896}}}


@pytest.mark.parametrize(("metrics", "flag"), [(False, "--probes"), (True, "--http")])
def test_metrics_are_on_the_pods_address_only_if_asked_for(metrics, flag):
    flags = flags_of(inject(labelled_pod("a"), replace(SETTINGS, metrics=metrics)))

    assert flags.keys() & {"--probes", "--http"} == {flag}


def test_the_apps_own_hook_and_url_stand():
    pod = labelled_pod("a")
    pod["spec"]["containers"][0] |= {
        "lifecycle": {"preStop": {"exec": {"command": ["bye"]}}},
        "env": [{"name": "REACH_URL", "value": "http://localhost:8899"}],
    }

    assert inject(pod, SETTINGS)["spec"]["containers"] == pod["spec"]["containers"]


def test_annotations_allow_other_hosts_and_bring_credentials():
    annotations = {
        "agent-reach/agent": "{name: a, endpoint: 'nats://broker/a'}",
        "agent-reach/allow-endpoint": "broker",
        "agent-reach/config-secret": "keys",
    }

    injected = inject(labelled_pod("a", annotations), SETTINGS)

    assert flags_of(injected).items() >= {
        ("--allow-endpoint", "broker"),
        ("--config", "/etc/reach/config.yaml"),
    }
    assert injected["spec"]["volumes"][0]["projected"]["sources"][-1]["secret"]["name"] == "keys"


@pytest.mark.parametrize(
    "labels",
    [
        {},
        {"agent-reach/inject": "false"},
        {"agent-reach/inject": "true", "app.kubernetes.io/name": "agent-reach"},
    ],
)
def test_other_pods_and_the_meshs_own_are_left_alone(labels):
    pod = labelled_pod("a")
    pod["metadata"]["labels"] = labels

    assert inject(pod, SETTINGS) is pod


@pytest.mark.parametrize(
    ("annotations", "spec", "message"),
    [
        ({"agent": "name: a\nendpont: x"}, {}, "at `endpont`: unknown key. Did you mean `endpoint`"),
        ({"agent": "name: a\n\tendpoint: x"}, {}, "agent-reach/agent, line 2: not valid YAML"),
        ({"agent": ""}, {}, "holds no agent document"),
        ({"agent": "{name: a, endpoint: 'ftp://127.0.0.1'}"}, {}, "ftp"),
        ({"agent": "{name: a, endpoint: 'http://billing'}"}, {}, "`endpoint` names `billing`"),
        ({"agent": agent_document("a"), "agent-config-map": "a"}, {}, "Keep one"),
        ({"agents": "x"}, {}, "Did you mean `agent-reach/agent`"),
        ({"app-ports": "http"}, {}, "takes numbers"),
        ({"app-ports": "8898,18898,28898"}, {}, "Free one"),
        ({}, {"hostNetwork": True}, "hostNetwork"),
        ({}, {"containers": "app"}, "spec.containers"),
    ],
)
def test_a_pod_whose_sidecar_could_not_work_is_refused(annotations, spec, message):
    pod = labelled_pod("a", {f"agent-reach/{name}": value for name, value in annotations.items()}, **spec)

    response = json.loads(answer_review(to_json({"request": {"uid": "7", "object": pod}}), SETTINGS))[
        "response"
    ]

    assert (response["uid"], response["allowed"]) == ("7", False)
    assert message in response["status"]["message"]


def test_the_webhooks_patch_is_the_injected_pod():
    pod = labelled_pod("a")

    response = json.loads(answer_review(to_json({"request": {"uid": "7", "object": pod}}), SETTINGS))[
        "response"
    ]

    patch = json.loads(base64.b64decode(response["patch"]))
    assert pod | {step["path"][1:]: step["value"] for step in patch} == inject(pod, SETTINGS)


def test_reachctl_changes_only_pods_and_keeps_scalars_as_typed(tmp_path):
    (tmp_path / "settings").write_bytes(to_json(SETTINGS))
    command = [BIN / "reachctl", "inject", "-f", "-", "--settings", tmp_path / "settings"]

    output = subprocess.check_output(command, input=JOB.replace("\n", "\r\n").encode("utf-8-sig")).decode()

    job, config_map = yaml.safe_load_all(output)
    containers = job["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    assert [[variable["name"] for variable in one["env"]] for one in containers] == [
        ["REACH_URL", "A", "B"]
    ] * 2
    assert config_map == list(yaml.safe_load_all(JOB))[1]
    for text in ("defaultMode: 0440", "stdin: yes", "value: 'y'", "value: '1e3'"):
        assert text in output
    assert inject_into_manifests(output.encode(), "again", SETTINGS) == output


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "No pod template in app.yaml has the label"),
        (JOB.replace('"true"', "true"), r"document 1 \(a CronJob\).*metadata.labels"),
        ("{kind: List, items: [{kind: Job, spec: 3}]}", r"document 1, item 1 \(a Job\)"),
        ("a: [", "app.yaml is not a valid manifest"),
    ],
)
def test_a_bad_manifest_is_explained(text, message):
    with pytest.raises(InvalidRequest, match=message):
        inject_into_manifests(text.encode(), "app.yaml", SETTINGS)
