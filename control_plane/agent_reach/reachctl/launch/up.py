"""`reachctl up`: a control plane and one sidecar, in the foreground."""

import contextlib
import os
import socket
from pathlib import Path

from agent_reach._servers.daemon.address import Address
from agent_reach._servers.daemon.data_folder import open_folder
from agent_reach.errors import Unavailable
from agent_reach.reachctl.clients.running_meshes import RunningMesh, announce, xdg_folder
from agent_reach.reachctl.clients.sidecar import SidecarClient
from agent_reach.reachctl.launch.children import Children
from agent_reach.reachctl.launch.servers import start_mesh, wait_until_ready
from agent_reach.reachctl.output import print_note, print_table
from agent_reach.sidecar.base.config import read_config

_MAX_ON_FREE_PORTS = 64


def run_up(
    port: int, data: Path | None, etcd: str | None, policy: Path | None, config: Path | None, hosts: list[str]
) -> None:
    _check_free(port)
    sidecar_flags = [f"--allow-endpoint={host}" for host in hosts]
    if config:
        read_config(config)  # an error in it is reported before anything is started
        sidecar_flags.append(f"--config={config}")
    data = (data or _default_folder(port)).absolute()
    flags = ["--policy", policy] if policy else []
    with contextlib.suppress(KeyboardInterrupt), Children(os.environ) as children:
        mesh = start_mesh(children, data, [port], *flags, etcd=etcd, sidecar_flags=sidecar_flags)
        stay_up(
            children,
            mesh,
            data,
            [
                ("reachctl register -f agent.yaml", "add an agent"),
                ("reachctl agents", "see who is here"),
                ('reachctl route "what you want"', "see who would get a request, and why"),
            ],
        )


def stay_up(children: Children, mesh: RunningMesh, data: Path, things_to_try: list[tuple[str, str]]) -> None:
    """Lets a bare `reachctl` find the mesh, says where it is, and waits for Ctrl-C."""
    with contextlib.ExitStack() as announced:
        try:
            announced.enter_context(announce(mesh))
        except OSError as error:
            print_note(
                f"A bare `reachctl` will not find this mesh ({error}). "
                "Give it --control and --token-file, or set XDG_STATE_HOME to a writable folder."
            )
        wait_until_ready(children, mesh)
        print("\nThe mesh is up.")
        places = [
            *(("sidecar", url) for url in mesh.urls),
            *(("gRPC", address) for address in mesh.grpc),
            ("control plane", mesh.control),
            ("console", mesh.console),
        ]
        print_table([], [*places, ("data", data), ("admin token", mesh.token_file)], indent=2, wrap=False)
        print("\nIn another terminal:")
        things_to_try = [*things_to_try, ("reachctl dashboard", "open the console, signed in")]
        if not SidecarClient(mesh.urls[0]).is_default:
            things_to_try = [(f"export REACH_URL={mesh.urls[0]}", "point the SDK here"), *things_to_try]
        print_table([], [(command, f"# {why}") for command, why in things_to_try], indent=2, wrap=False)
        print("\nCtrl-C stops it.", flush=True)
        children.watch()


def _check_free(port: int) -> None:
    """A port in use is the likeliest mistake, so it is reported before anything is started."""
    address = Address("127.0.0.1", port)
    try:
        socket.create_server(address).close()
    except OSError as error:
        raise address.cannot_listen(error, "--port") from None


def _default_folder(port: int) -> Path:
    """Each port has a folder of its own, so meshes run side by side and each finds its data again."""
    home = xdg_folder("XDG_DATA_HOME", ".local/share")
    if port:
        return home / f"port-{port}"
    for number in range(1, _MAX_ON_FREE_PORTS + 1):
        with contextlib.suppress(Unavailable):
            open_folder(home / "claims" / str(number), exclusive=True)
            return home / f"any-port-{number}"
    raise Unavailable(f"No folder under {home} is free and writable. Give one with --data.")
