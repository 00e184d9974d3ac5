"""Commands that replace the mesh's root. Each step waits until the last has reached the whole mesh."""

import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from agent_reach._servers.daemon.data_folder import write_private
from agent_reach.errors import Conflict, InvalidRequest
from agent_reach.reachctl.clients.discovery import MeshClient
from agent_reach.reachctl.options import Options
from agent_reach.reachctl.output import explain_if_slow, print_note, print_table, show

if TYPE_CHECKING:
    from agent_reach.control_plane.identity.roots import Roots
    from agent_reach.reachctl.clients.control import ControlClient
    from agent_reach.v1.access_pb2 import RootsInUse

File = Annotated[
    str, typer.Argument(metavar="FILE", help="The root.pem that the replicas have now; - for standard input.")
]
Write = Annotated[bool, typer.Option("--write", help="Replace FILE, and print nothing.")]
Wait = Annotated[
    int, typer.Option(metavar="SECONDS", min=0, help="How long to wait for the step to be safe.")
]
Force = Annotated[bool, typer.Option("--force", help="Check nothing. Whatever is behind is locked out.")]

_NEXT_STEP = {"steady": "add", "added": "switch", "switched": "drop"}
_WAIT = 180  # a kubelet may take a minute or two to refresh a Secret's file
_MAX_NAMES_SHOWN = 5


def status(options: Options) -> None:
    """Say how far a rotation is, and whether its next step is safe."""
    control = MeshClient(options).control
    in_use = control.roots()
    step, waiting_for = _NEXT_STEP[in_use.stage], _out_of_date(in_use, in_use.tag)
    if in_use.stage == "switched":
        waiting_for += _old_root_tokens(control, in_use.tag)
    verdict = f"waits for {_listed(waiting_for)}" if waiting_for else "is safe"
    rows = [("Roots", in_use.tag), ("Stage", in_use.stage), ("Next", f"`reachctl root {step}` {verdict}")]
    document = {"roots": in_use.tag, "stage": in_use.stage, "next": step, "waiting_for": waiting_for}
    show(options, document, lambda: print_table([], rows))


def add(options: Options, file: File, write: Write = False, wait: Wait = _WAIT, force: Force = False) -> None:
    """Step 1: print the file with a new root, which is trusted and does not sign yet."""
    roots = _read(file, write)
    following = roots.add()
    if not force:
        _wait_for_mesh(options, roots, wait)
    _write_roots(following, file, write)


def switch(
    options: Options, file: File, write: Write = False, wait: Wait = _WAIT, force: Force = False
) -> None:
    """Step 2: print the file in which the new root signs, and the old one is still trusted."""
    roots = _read(file, write)
    following = roots.switch()
    if not force:
        _wait_for_mesh(options, roots, wait)
    _write_roots(following, file, write)


def drop(
    options: Options, file: File, write: Write = False, wait: Wait = _WAIT, force: Force = False
) -> None:
    """Step 3: print the file without the old root. The tokens that it signed stop working."""
    roots = _read(file, write)
    following = roots.drop()
    if not force and (ending := _old_root_tokens(_wait_for_mesh(options, roots, wait), roots.tag)):
        raise Conflict(
            f"The old root signed {_listed(ending)}, which would stop working. Hand out new tokens, "
            "then wait for these to expire or add --force. Sidecars that have joined are not affected."
        )
    _write_roots(following, file, write)


def certificates(options: Options, file: File) -> None:
    """Print the file's certificates without their keys, for a sidecar's --root-file."""
    print(_read(file, write=False).certificates_pem.decode(), end="")


def _read(file: str, write: bool) -> "Roots":
    from agent_reach.control_plane.identity.roots import Roots

    if write and file == "-":
        raise InvalidRequest("--write needs a file's name. Leave it out to print the next file.")
    try:
        return Roots.parse(sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes())
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise InvalidRequest(f"Cannot use {file}: {reason}. Give the control plane's root.pem.") from None


def _write_roots(roots: "Roots", file: str, write: bool) -> None:
    if not write:
        print(roots.to_pem().decode(), end="")
    else:
        try:
            write_private(Path(file), roots.to_pem())
        except OSError as error:
            raise InvalidRequest(f"Cannot write {file}: {error.strerror}. Leave --write out.") from None
    then = (
        "That ends the rotation"
        if roots.stage == "steady"
        else f"Then run `reachctl root {_NEXT_STEP[roots.stage]}`"
    )
    print_note(f"Give this file to every replica, and keep a copy with your backups. {then}.")


def _wait_for_mesh(options: Options, roots: "Roots", seconds: int) -> "ControlClient":
    control, deadline = MeshClient(options).control, time.monotonic() + seconds
    if not set(control.roots().tag.split("-")) & set(roots.tag.split("-")):
        raise InvalidRequest("That file has none of this mesh's roots. Give the one that its replicas use.")
    with explain_if_slow("Waiting for every replica and sidecar to have the roots in that file."):
        while behind := _out_of_date(control.roots(), roots.tag):
            if time.monotonic() >= deadline:
                raise Conflict(
                    f"This step is not safe yet: the roots in that file have not reached {_listed(behind)}. "
                    "Give every replica the file, start or revoke those sidecars, and run this again."
                )
            time.sleep(0.25)
    return control


def _out_of_date(in_use: "RootsInUse", tag: str) -> list[str]:
    # Just after a start or a wipe, the replica that answers may not be on the list.
    replicas = [f"the replica {each.name}" for each in in_use.replicas if each.tag != tag]
    if not replicas and in_use.tag != tag:
        replicas = ["the replica that answered"]
    return replicas + [f"the sidecar {each.name}" for each in in_use.sidecars if each.tag != tag]


def _old_root_tokens(control: "ControlClient", tag: str) -> list[str]:
    old = tag.partition("-")[2]
    return [f"the token {t.id}" for t in control.tokens() if t.status == "valid" and t.root.startswith(old)]


def _listed(names: list[str]) -> str:
    others = len(names) - _MAX_NAMES_SHOWN
    return ", ".join(names[:_MAX_NAMES_SHOWN]) + (f" and {others:,} more" if others > 0 else "")
