"""Runs a pod that the API server admitted as processes on a host of its own, as a kubelet would."""

import base64
import re
import time

from tests.harness.mesh import BIN
from tests.harness.programs import program
from tests.harness.waiting import wait_for
from tests.system.kubernetes.api_server import PORT


class Container:
    def __init__(self, pod, spec):
        self.pod, self.spec = pod, spec
        self.environment = {
            "PATH": f"{BIN}:{program('etcd').parent}:/usr/bin:/bin",
            "HOME": "/",
            "KUBERNETES_SERVICE_HOST": pod.api.host.address,
            "KUBERNETES_SERVICE_PORT": PORT,
        }
        for variable in spec.get("env", ()):
            source = variable.get("valueFrom")
            value = pod.field(source["fieldRef"]) if source else self._expand(variable["value"])
            self.environment[variable["name"]] = value
        security = pod.spec.get("securityContext", {}) | spec["securityContext"]
        self._options = {"user": security["runAsUser"], "mounts": {}, "read_only": {}}
        for mount in spec.get("volumeMounts", ()):
            mode = "read_only" if mount.get("readOnly") else "mounts"
            self._options[mode][mount["mountPath"]] = pod.folder / mount["name"]
        self.process = self.spawn([self._expand(word) for word in spec["command"] + spec.get("args", [])])

    def _expand(self, text):
        return re.sub(r"\$\((\w+)\)", lambda name: self.environment[name[1]], text)

    def spawn(self, command):
        return self.pod.host.start(command, environment=self.environment, **self._options)

    def exec(self, *command):
        return self.pod.host.run(command, environment=self.environment, **self._options)

    def passes(self, probe):
        assert self.process.poll() is None, self.process.log()
        if probe not in self.spec:
            return True
        get = self.spec[probe]["httpGet"]
        named = {port.get("name"): port["containerPort"] for port in self.spec["ports"]}
        port = named.get(get["port"], get["port"])
        return self.pod.api.host.answers(
            f"{get['scheme'].lower()}://{self.pod.host.address}:{port}{get['path']}"
        )

    def wait_until(self, probe):
        try:
            wait_for(lambda: self.passes(probe) or time.sleep(0.1), 90, f"{probe} of {self.spec['name']}")
        except AssertionError as error:
            error.add_note(self.process.log()[-3000:])
            raise

    def pre_stop(self):
        hook = self.spec["lifecycle"]["preStop"]
        if get := hook.get("httpGet"):
            url = f"http://{self.pod.host.address}:{get['port']}{get['path']}"
            assert self.pod.api.host.request("GET", url, timeout=60).is_success
        else:
            done = self.exec(*hook["exec"]["command"])
            assert done.returncode == 0, done.stdout

    def stop(self):
        self.pre_stop()
        self.process.terminate()
        return self.process.wait(60)


class Pod:
    def __init__(self, api, document):
        self.api, self.metadata, self.spec = api, document["metadata"], document["spec"]
        self.name, self.namespace = self.metadata["name"], self.metadata["namespace"]
        network = api.host.network
        self.host = network.add_host(f"{self.name}.{self.namespace}")
        self.folder = network.folder / self.metadata["uid"]
        self.sidecars, self.apps = [], []
        self._join_services()

    def _join_services(self):
        """The first pod that a Service selects takes its address."""
        network = self.host.network
        for service in self.api.get(self.namespace, "services")["items"]:
            name, address = (
                f"{service['metadata']['name']}.{self.namespace}.svc",
                service["spec"]["clusterIP"],
            )
            if not service["spec"]["selector"].items() <= self.metadata["labels"].items():
                continue
            if address == "None":
                network.add_names(self.host, f"{self.spec['hostname']}.{name}")
            elif name not in network.hosts_file.read_text():
                self.host.namespace.ip(f"address add {address}/24 dev eth0")
                network.add_names(self.host, name)

    def field(self, reference):
        if annotation := re.fullmatch(r"metadata.annotations\['(.*)']", reference["fieldPath"]):
            return self.metadata["annotations"][annotation[1]]
        known = {"metadata.name": self.name, "metadata.namespace": self.namespace}
        return (known | {"status.podIP": self.host.address})[reference["fieldPath"]]

    def _files(self, source):
        match source:
            case {"projected": {"sources": sources}}:
                return {path: text for one in sources for path, text in self._files(one).items()}
            case {"downwardAPI": {"items": items}}:
                return {item["path"]: self.field(item["fieldRef"]) for item in items}
            case {"serviceAccountToken": wanted}:
                token = self.api.token_for(
                    self.namespace,
                    self.spec["serviceAccountName"],
                    audiences=[wanted["audience"]] if "audience" in wanted else [],
                    expirationSeconds=wanted["expirationSeconds"],
                    boundObjectRef={"apiVersion": "v1", "kind": "Pod", "name": self.name},
                )
                return {wanted["path"]: token}
            case {"configMap": wanted}:
                data = self.api.get(self.namespace, f"configmaps/{wanted['name']}")["data"]
            case {"secret": wanted}:
                secret = self.api.get(self.namespace, f"secrets/{wanted.get('secretName') or wanted['name']}")
                data = {key: base64.b64decode(value).decode() for key, value in secret["data"].items()}
            case _:
                assert {"emptyDir", "persistentVolumeClaim"} & source.keys(), source
                return {}
        return {item["path"]: data[item["key"]] for item in wanted["items"]} if "items" in wanted else data

    def fill_volumes(self):
        for volume in self.spec.get("volumes", ()):
            folder = self.folder / volume["name"]
            folder.mkdir(parents=True, exist_ok=True)
            folder.chmod(0o777)
            for path, text in self._files(volume).items():
                (folder / f"{path}.new").write_text(text)
                (folder / f"{path}.new").chmod(0o644)
                (folder / f"{path}.new").replace(folder / path)

    def start(self):
        """Each sidecar must pass its startup probe before the next container starts."""
        self.fill_volumes()
        for spec in self.spec.get("initContainers", ()):
            assert spec["restartPolicy"] == "Always"
            self.sidecars.append(Container(self, spec))
            self.sidecars[-1].wait_until("startupProbe")
        self.apps = [Container(self, spec) for spec in self.spec["containers"]]
        return self

    def ready(self):
        for container in self.sidecars + self.apps:
            container.wait_until("readinessProbe")
        return self


def pods_of(workload):
    """What its controller would create."""
    template, name = workload["spec"]["template"], workload["metadata"]["name"]
    for number in range(workload["spec"]["replicas"]):
        spec = template["spec"] | {"hostname": f"{name}-{number}"}
        for claim in workload["spec"].get("volumeClaimTemplates", ()):
            volume = claim["metadata"]["name"]
            source = {"persistentVolumeClaim": {"claimName": f"{volume}-{name}-{number}"}}
            spec["volumes"] = [*spec["volumes"], {"name": volume} | source]
        metadata = template["metadata"] | {"name": f"{name}-{number}"}
        yield {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
