import json

import pytest

from tests.harness.hosts import Network
from tests.system.kubernetes.api_server import CHART, ApiServer
from tests.system.kubernetes.kubelet import Pod, pods_of

POLICY = {
    "routing": {"model": "/tmp"},  # an empty folder, so that no model loads
    "service_accounts": [
        {"namespace": "billing", "name": "outsider", "scope": None},
        {"namespace": "billing", "scope": "shop/billing"},
        {"namespace": "shop", "scope": "shop"},
        {"scope": None},
    ],
}


class Release:
    """The chart, installed as `reach` in `mesh`, with its pods running."""

    def __init__(self, api):
        self.api = api
        for namespace in ("mesh", "shop", "billing"):
            api.add_namespace(namespace)
        self.values = [
            # Whatever the policy becomes, no model is fetched.
            *("--set-json", 'controlPlane.env=[{"name": "HF_HUB_OFFLINE", "value": "1"}]'),
            *("--set-json", f"policy={json.dumps(POLICY)}"),
            *("--set", "controlPlane.replicas=1,injector.replicas=1,networkPolicy.agentNamespaces={shop}"),
        ]
        self.installed = api.helm("install", "reach", CHART, "-n", "mesh", *self.values)
        documents = [pod for workload in self.workloads() for pod in pods_of(workload)]
        pods = [Pod(api, api.create("mesh", "pods", document)) for document in documents]
        self.pods = {pod.name: pod.start() for pod in pods}
        for pod in pods:
            pod.ready()
        [self.control] = self.pods["reach-control-0"].apps

    def workloads(self, namespace="mesh"):
        kinds = ("statefulsets", "deployments")
        return [one for kind in kinds for one in self.api.get(namespace, kind, "apis/apps/v1")["items"]]

    def run(self, namespace, document):
        return Pod(self.api, self.api.create(namespace, "pods", document)).start().ready()


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    with Network(folder) as network:
        yield Release(ApiServer(network, folder / "api"))
