"""A real kube-apiserver on a host of a test network, with real helm and kubectl. No controller runs."""

import json
import secrets
import subprocess
from pathlib import Path

import httpx
from cryptography.hazmat.primitives.asymmetric import rsa

from agent_reach.control_plane.identity.certificates import key_pem
from tests.harness.programs import program
from tests.harness.waiting import wait_for

CHART = Path(__file__).resolve().parents[3] / "deploy/helm/agent-reach"
PORT = 6443
_SERVICE_RANGE = "10.213.0.128/25"  # on the bridge, so that a host can simply take a Service's address


class ApiServer:
    def __init__(self, network, folder):
        self.host, self.folder = network.add_host("api-server"), folder
        self.url, self._token = f"https://{self.host.address}:{PORT}", secrets.token_hex()
        self.ca_file = folder / "apiserver.crt"
        folder.mkdir()
        (folder / "signing.key").write_bytes(key_pem(rsa.generate_private_key(65537, 2048)))
        (folder / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        flags = {
            "etcd-servers": "http://127.0.0.1:2379",
            "cert-dir": folder,
            "advertise-address": self.host.address,
            "endpoint-reconciler-type": "none",
            "service-cluster-ip-range": _SERVICE_RANGE,
            "service-account-issuer": "https://kubernetes.default.svc",
            "service-account-key-file": folder / "signing.key",
            "service-account-signing-key-file": folder / "signing.key",
            "token-auth-file": folder / "tokens.csv",
            "authorization-mode": "RBAC",
        }
        mounts = {str(folder): folder}
        self.host.start([program("etcd"), f"--data-dir={folder}/etcd"], mounts=mounts)
        command = [program("kube-apiserver", "kubernetes-server"), *(f"--{k}={v}" for k, v in flags.items())]
        self._process = self.host.start(command, mounts=mounts)
        wait_for(self._is_ready, 120, "kube-apiserver")
        cluster = {"server": self.url, "certificate-authority": str(self.ca_file)}
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self._token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (folder / "kubeconfig").write_text(json.dumps(config))

    def _is_ready(self):
        assert self._process.poll() is None, self._process.log()
        try:
            return self.request("GET", "/readyz").is_success
        except httpx.TransportError:
            return False

    def request(self, method, path, *, headers=None, **options):
        headers = {"authorization": f"Bearer {self._token}"} | (headers or {})
        return self.host.request(method, self.url + path, headers=headers, **options)

    def get(self, namespace, path, group="api/v1"):
        return _body(self.request("GET", f"/{group}/namespaces/{namespace}/{path}"))

    def create(self, namespace, path, document):
        return _body(self.request("POST", f"/api/v1/namespaces/{namespace}/{path}", json=document))

    def add_namespace(self, name):
        """A `restricted` one, with what controllers would put in it."""
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        _body(self.request("POST", "/api/v1/namespaces", json={"metadata": {"name": name, "labels": labels}}))
        self.create(name, "serviceaccounts", {"metadata": {"name": "default"}})
        ca = {"metadata": {"name": "kube-root-ca.crt"}, "data": {"ca.crt": self.ca_file.read_text()}}
        self.create(name, "configmaps", ca)

    def token_for(self, namespace, account, **spec):
        return self.create(namespace, f"serviceaccounts/{account}/token", {"spec": spec})["status"]["token"]

    def helm(self, *arguments, **options):
        return self._run(program("helm", "kubernetes-helm"), arguments, **options)

    def kubectl(self, *arguments, **options):
        return self._run(program("kubectl", "kubernetes-client"), arguments, **options)

    def _run(self, tool, arguments, *, stdin="", check=True):
        done = subprocess.run(
            [*self.host.namespace.enter, tool, *arguments],
            env={"KUBECONFIG": self.folder / "kubeconfig", "HOME": self.folder},
            input=stdin,
            capture_output=True,
            text=True,
            timeout=150,
        )
        assert done.returncode == 0 or not check, done.stdout + done.stderr
        return done


def _body(reply):
    assert reply.is_success, reply.text
    return reply.json()
