"""What `helm template` makes of the values, with no cluster."""

import json
import subprocess

import msgspec
import pytest
import yaml

from agent_reach._servers.model.policy import POLICY, Policy
from agent_reach.injector.pod_config import Ports, port_choices
from agent_reach.model.codec import to_json
from tests.harness.programs import program
from tests.system.kubernetes.api_server import CHART


def template(*values):
    command = [program("helm", "kubernetes-helm"), "template", "reach", CHART, "-n", "mesh"]
    return subprocess.run([*command, *(f"--set-json={v}" for v in values)], capture_output=True, text=True)


def rendered(*values):
    done = template(*values)
    assert done.returncode == 0, done.stderr
    return {(one["kind"], one["metadata"]["name"]): one for one in yaml.safe_load_all(done.stdout) if one}


def test_the_schema_has_the_policys_keys():
    schema = json.loads((CHART / "values.schema.json").read_text())["properties"]["policy"]
    kinds = {dict: "object", list: "array", bool: "boolean"}
    defaults = json.loads(to_json(Policy()))

    assert schema["properties"] == {
        field.encode_name: {"type": kinds[type(defaults[field.encode_name])]}
        for field in msgspec.structs.fields(Policy)
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    ("value", "named"),
    [
        ("controlPlane.replica=3", "replica"),
        ('model.source="volume"', "/model/volume"),
        ("policy.grant=[]", "grant"),
        ("networkPolicy.metricsFrom=null", "metricsFrom"),
        ("networkPolicy.egressPorts=null", "egressPorts"),
    ],
)
def test_the_schema_refuses_a_slip_in_the_values(value, named):
    assert named in template(value).stderr


@pytest.mark.slow
@pytest.mark.parametrize("metrics", [False, True])
def test_network_policies_list_each_port_that_a_sidecar_may_take(metrics):
    def ports(rule):
        return [one["port"] for one in rule["ports"]]

    chart = rendered(
        'networkPolicy.agentNamespaces=["shop"]',
        "serviceMonitor.enabled=true",
        f"sidecar.metrics={json.dumps(metrics)}",
    )
    agents = chart["NetworkPolicy", "reach.mesh.agent-reach"]["spec"]
    control = chart["NetworkPolicy", "reach-control"]["spec"]
    peer, http = ["reach-peer", *port_choices(Ports().peer)], ["reach-http", *port_choices(Ports().http)]

    assert list(map(ports, agents["ingress"])) == ([peer, http] if metrics else [peer])
    assert peer in map(ports, agents["egress"])
    assert peer in map(ports, control["egress"])
    assert yaml.safe_load(chart["ConfigMap", "reach-injector"]["data"]["settings"])["metrics"] is metrics
    assert (("PodMonitor", "reach-sidecars") in chart) is metrics


@pytest.mark.slow
@pytest.mark.parametrize(
    ("given", "others_get"),
    [("{}", "mesh"), ("null", "mesh"), ('{"service_accounts":[{"scope":null}]}', None)],
)
def test_any_policy_lets_the_test_pod_join(given, others_get):
    chart = rendered(f"policy={given}")
    policy = POLICY.from_json(chart["ConfigMap", "reach-policy"]["data"]["policy.json"].encode())
    account = chart["Pod", "reach-test"]["spec"]["serviceAccountName"]

    assert policy.scope_of_service_account("mesh", account) == "agent-reach-test"
    assert policy.scope_of_service_account("mesh", "default") == others_get
