"""Starts the two servers on loopback, and learns which ports they took."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from agent_reach._servers.daemon.data_folder import read_addresses
from agent_reach.reachctl.clients.running_meshes import RunningMesh
from agent_reach.reachctl.clients.sidecar import SidecarClient
from agent_reach.reachctl.launch.children import Child, Children
from agent_reach.reachctl.output import explain_if_slow

_ANY_PORT = "127.0.0.1:0"


def start_mesh(
    children: Children,
    data: Path,
    ports: list[int],
    *control_flags: object,
    etcd: str | None = None,
    sidecar_flags: Sequence[str] = (),
) -> RunningMesh:
    """Starts a control plane, and a sidecar for each of `ports`. Returns once all of them listen."""
    control_flags += ("--etcd", etcd) if etcd else ()
    control = children.start(
        "agent_reach.control_plane.main",
        "reach-control",
        *("--data", data, "--listen", _ANY_PORT, "--mesh-listen", _ANY_PORT),
        *("--http", _ANY_PORT, *control_flags),
    )
    with explain_if_slow(_waiting_for_etcd(etcd)) if etcd else contextlib.nullcontext():
        listening = _addresses(children, control, data, needing=f"etcd at {etcd}" if etcd else "")
    address, token_file = listening["listen"], data / "admin.token"
    children.wait_for(token_file.exists, "the admin token")
    sidecars = {}
    for number, port in enumerate(ports, 1):
        folder = data / f"sidecar-{number}"
        sidecars[folder] = children.start(
            "agent_reach.sidecar.main",
            "reach-sidecar",
            *("--data", folder, "--port", port, "--grpc-port", 0, "--peer", _ANY_PORT),
            *("--control", address, "--token-file", token_file, *sidecar_flags),
            *("--console-url", listening["http"]),
            log_as=folder.name,
        )
    addresses = [_addresses(children, sidecar, folder) for folder, sidecar in sidecars.items()]
    return RunningMesh(
        address,
        str(token_file),
        [one["url"] for one in addresses],
        [one["grpc"] for one in addresses],
        listening["http"],
    )


def wait_until_ready(children: Children, mesh: RunningMesh) -> None:
    for url in mesh.urls:
        children.wait_for(SidecarClient(url).sidecar_id, "a sidecar to join")


def _waiting_for_etcd(urls: str) -> str:
    return (
        f"Waiting for etcd at {urls}; the mesh starts as soon as it answers. Start etcd there, "
        "or press Ctrl-C and correct --etcd (or REACH_ETCD). Without it, the mesh stores its data in SQLite."
    )


def _addresses(children: Children, server: Child, folder: Path, *, needing: str = "") -> dict[str, str]:
    def written() -> dict[str, str] | None:
        try:
            addresses = read_addresses(folder)  # an earlier run may have left some
        except OSError:  # the server cannot use the folder either, and is about to say so
            return None
        return addresses if addresses.get("pid") == str(server.process.pid) else None

    if needing:
        return children.wait_for(written, needing, advice="Check that it is running, and its address.")
    return children.wait_for(written, f"{server.name} to listen")
