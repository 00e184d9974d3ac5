"""Adds the sidecar to a pod. The webhook and `reachctl inject` both call `inject`."""

from __future__ import annotations

from agent_reach.injector.pod_config import (
    AGENT,
    AGENT_CONFIG_MAP,
    ALLOW_ENDPOINT,
    CONFIG_SECRET,
    ROOT,
    SIDECAR,
    Json,
    PodConfig,
    read_pod_config,
)
from agent_reach.injector.settings import Settings

_FILES, _DATA = "/etc/reach", "/var/lib/reach"
_USER = 65532
# Running calls may take the pod's whole grace period, and the app and the sidecar must still exit.
_EXIT_SECONDS = 10


def inject(pod: Json, settings: Settings) -> Json:
    """A pod or a pod template, with its sidecar. Returns `pod` itself if it needs none, or has one."""
    config = read_pod_config(pod)
    spec = pod["spec"]
    init_containers = spec.get("initContainers") or []
    if config is None or any(container["name"] == SIDECAR for container in init_containers):
        return pod
    added = {
        # An init container that restarts: it is up before the app, stops after it, and lets a Job finish.
        "initContainers": [_sidecar(config, settings), *(_with_url(one, config) for one in init_containers)],
        "containers": [_with_pre_stop(_with_url(one, config), config) for one in spec["containers"]],
        "volumes": [*(spec.get("volumes") or []), *_volumes(config, settings)],
        "terminationGracePeriodSeconds": config.grace_seconds and config.grace_seconds + _EXIT_SECONDS,
    }
    # A pod can mount nothing from the mesh's namespace, so the root's certificate travels in the pod.
    annotations = pod["metadata"].get("annotations") or {}
    metadata = pod["metadata"] | {"annotations": annotations | {ROOT: settings.root}}
    return pod | {"metadata": metadata, "spec": spec | added}


def _with_url(container: Json, config: PodConfig) -> Json:
    env = container.get("env") or []
    if any(variable["name"] == "REACH_URL" for variable in env):
        return container
    # First, so that the app's own variables can refer to $(REACH_URL).
    return container | {
        "env": [{"name": "REACH_URL", "value": f"http://127.0.0.1:{config.ports.local}"}, *env]
    }


def _with_pre_stop(container: Json, config: PodConfig) -> Json:
    """Keeps SIGTERM from the app until the sidecar has withdrawn its agents and their calls have ended."""
    lifecycle = container.get("lifecycle") or {}
    if lifecycle.get("preStop"):
        return container
    return container | {"lifecycle": lifecycle | {"preStop": {"httpGet": {"port": config.ports.hold}}}}


def _sidecar(config: PodConfig, settings: Settings) -> Json:
    ports, annotations = config.ports, config.annotations
    arguments = [
        f"--control={settings.control}",
        f"--token-file={_FILES}/token",
        f"--root-file={_FILES}/root.crt",
        f"--data={_DATA}",
        f"--port={ports.local}",
        f"--peer=$(POD_IP):{ports.peer}",
        f"{'--http' if settings.metrics else '--probes'}=$(POD_IP):{ports.http}",
        f"--hold=$(POD_IP):{ports.hold}",
        f"--drain={max(config.grace_seconds, 1)}s",
    ]
    if AGENT in annotations or AGENT_CONFIG_MAP in annotations:
        arguments.append(f"--agent={_FILES}/agent.yaml")
    if CONFIG_SECRET in annotations:
        arguments.append(f"--config={_FILES}/config.yaml")
    hosts = filter(None, map(str.strip, annotations.get(ALLOW_ENDPOINT, "").split(",")))
    arguments += [f"--allow-endpoint={host}" for host in hosts]
    # REACH_PORT is for reach-sidecar-drain and reach-sidecar-doctor.
    env = settings.env | {"REACH_PORT": str(ports.local), "TMPDIR": _DATA}

    def probe(path: str, **timing: int) -> Json:
        return {"httpGet": {"path": path, "port": ports.http}, "timeoutSeconds": 5, **timing}

    return {
        "name": SIDECAR,
        "image": settings.image,
        "imagePullPolicy": settings.image_pull_policy,
        "restartPolicy": "Always",
        "command": ["reach-sidecar"],
        "args": arguments,
        "env": [
            {"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
            *({"name": name, "value": value} for name, value in env.items()),
        ],
        "ports": [
            {"name": "reach-peer", "containerPort": ports.peer},
            {"name": "reach-http", "containerPort": ports.http},
        ],
        # Ready means that it has routes. It cannot wait for the agent, which starts only after this passes.
        "startupProbe": probe("/readyz", periodSeconds=1, failureThreshold=300),
        "readinessProbe": probe("/readyz"),
        "livenessProbe": probe("/healthz", failureThreshold=6),
        # SIGTERM comes only once the app has exited, which is too late to withdraw its agents.
        "lifecycle": {"preStop": {"exec": {"command": ["reach-sidecar-drain"]}}},
        "resources": settings.resources,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _USER,
            "runAsGroup": _USER,
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "volumeMounts": [
            {"name": "reach-sidecar-files", "mountPath": _FILES, "readOnly": True},
            {"name": "reach-sidecar-data", "mountPath": _DATA},
        ],
    }


def _volumes(config: PodConfig, settings: Settings) -> list[Json]:
    annotations = config.annotations
    from_annotations = [
        {"path": path, "fieldRef": {"fieldPath": f"metadata.annotations['{name}']"}}
        for name, path in ((ROOT, "root.crt"), (AGENT, "agent.yaml"))
        if name == ROOT or name in annotations
    ]
    sources: list[Json] = [
        {"serviceAccountToken": {"path": "token", "audience": settings.audience, "expirationSeconds": 3600}},
        {"downwardAPI": {"items": from_annotations}},
    ]
    for name, kind, key in (
        (AGENT_CONFIG_MAP, "configMap", "agent.yaml"),
        (CONFIG_SECRET, "secret", "config.yaml"),
    ):
        if name in annotations:
            sources.append({kind: {"name": annotations[name], "items": [{"key": key, "path": key}]}})
    return [
        {"name": "reach-sidecar-files", "projected": {"sources": sources}},
        {"name": "reach-sidecar-data", "emptyDir": {}},
    ]
