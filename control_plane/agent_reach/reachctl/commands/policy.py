"""Commands that read and change the policy."""

import getpass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from agent_reach._servers.model.policy import Policy, read_policy_file
from agent_reach.errors import NotFound
from agent_reach.model.codec import to_json
from agent_reach.reachctl import exit_codes
from agent_reach.reachctl.clients.discovery import MeshClient
from agent_reach.reachctl.options import Options
from agent_reach.reachctl.output import as_yaml, plain, print_note, print_table, show

if TYPE_CHECKING:
    from agent_reach.reachctl.clients.control import ControlClient

_MAX_REVISION = 2**63 - 1

File = Annotated[
    Path, typer.Option("--file", "-f", help="The policy, as YAML or JSON; - for standard input.")
]
Revision = Annotated[
    int, typer.Option(min=0, max=_MAX_REVISION, show_default=False, help="Instead of the current revision.")
]


def get(options: Options, revision: Revision = 0) -> None:
    """Print the policy, as a document that `policy apply` takes back."""
    found = MeshClient(options).control.policy(revision)
    document = msgspec.json.decode(found.document)
    show(options, document, lambda: print(f"# revision {found.revision}\n{as_yaml(document)}", end=""))


def diff(
    options: Options,
    file: File,
    revision: Revision = 0,
    exit_code: Annotated[bool, typer.Option("--exit-code", help="Exit with 1 if anything differs.")] = False,
) -> None:
    """Show what applying a file would change, with the keys that return to their defaults."""
    from agent_reach.control_plane.policy.changes import policy_changes

    wanted = _read(file)
    changes = policy_changes(MeshClient(options).control.policy(revision).document, wanted)
    show(options, {"changes": changes}, lambda: _print_changes(changes))
    if changes and exit_code:
        raise typer.Exit(exit_codes.FAILED)


def apply(
    options: Options,
    file: File,
    note: Annotated[str, typer.Option(help="Why, for the history.")] = "",
    based_on: Annotated[
        int | None,
        typer.Option(min=0, max=_MAX_REVISION, help="Refuse unless this is the current revision."),
    ] = None,
) -> None:
    """Replace the policy, with no restart. Keys left out take their defaults."""
    wanted = _read(file)
    _replace(options, MeshClient(options).control, wanted, note or f"applied {file.name}", based_on)


def history(options: Options) -> None:
    """List the revisions that are kept, the newest first."""
    revisions = [
        {
            "revision": kept.revision,
            "applied_at": datetime.fromtimestamp(kept.applied_at).astimezone().isoformat(timespec="seconds"),
            "note": kept.note,
        }
        for kept in MeshClient(options).control.policy_history()
        if kept.revision
    ]
    rows = [list(revision.values()) for revision in revisions]
    show(options, {"revisions": revisions}, lambda: print_table(["REVISION", "APPLIED", "NOTE"], rows))
    if not revisions:
        print_note("No policy has been applied, so the defaults hold.")


def rollback(
    options: Options,
    revision: Annotated[
        int | None,
        typer.Argument(min=0, max=_MAX_REVISION, help="0 is the defaults. Left out, the one before this."),
    ] = None,
) -> None:
    """Apply an earlier revision again, as a new one."""
    control = MeshClient(options).control
    current = control.policy().revision
    if revision is None:
        if not current:
            raise NotFound("No policy has been applied, so there is nothing to roll back.")
        earlier = (kept.revision for kept in control.policy_history() if kept.revision < current)
        revision = max(earlier, default=0)
    document = control.policy(revision).document if revision else to_json(Policy()).decode()
    _replace(options, control, document, f"rolled back to revision {revision}", current)


def _read(file: Path) -> str:

    return to_json(read_policy_file(file)).decode()


def _replace(
    options: Options, control: "ControlClient", document: str, note: str, based_on: int | None
) -> None:
    from agent_reach.control_plane.policy.changes import policy_changes

    before = control.policy()
    after = control.apply_policy(document, note=f"{_user()}: {note}", based_on=based_on)
    changes = policy_changes(before.document, after.document)

    def print_text() -> None:
        _print_changes(changes)
        print(f"Revision {after.revision} is in force.")

    show(options, {"revision": after.revision, "changes": changes}, print_text)
    if any(change["key"] == "routing.model" for change in changes):
        print_note(
            "The old routing model serves until the new one has loaded and embedded every capability. "
            "If it cannot be loaded, the control plane's log and the notes of `reachctl route` say why, "
            "and `reachctl policy rollback` goes back."
        )


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "reachctl"


def _print_changes(changes: list[dict[str, Any]]) -> None:

    lines = [
        [plain(f"{sign} {change['key']}: {to_json(change[side]).decode()}", colour)]
        for change in changes
        for sign, side, colour in (("-", "from", "red"), ("+", "to", "green"))
    ]
    print_table([], lines or [["No changes."]])
