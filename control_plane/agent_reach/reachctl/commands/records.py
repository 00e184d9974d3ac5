"""Commands for the audit log and for backups."""

import json
import time
from pathlib import Path
from typing import Annotated

import typer

from agent_reach._servers.daemon.data_folder import write_private
from agent_reach.errors import InvalidRequest
from agent_reach.reachctl.clients.discovery import MeshClient
from agent_reach.reachctl.options import Namespace, Options
from agent_reach.reachctl.output import as_yaml, print_note, print_table, show


def audit(
    options: Options,
    namespace: Namespace = "",
    action: Annotated[str, typer.Option(help="Only actions that start with this, such as token.")] = "",
    limit: Annotated[int, typer.Option(min=1, max=10_000, help="How many entries.")] = 50,
) -> None:
    """List changes to the policy, tokens and registrations, newest first."""
    entries = [
        {"time": _utc(e.at), "actor": e.actor, "action": e.action, "namespace": e.scope, "subject": e.subject}
        for e in MeshClient(options).control.audit(namespace, action, limit)
    ]

    def print_text() -> None:
        if entries:
            print_table(
                [name.upper() for name in entries[0]], ([v or "*" for v in e.values()] for e in entries)
            )
        else:
            print_note("The audit log has no such entry that this token may see.")

    show(options, entries, print_text)


def backup(
    options: Options,
    file: Annotated[Path, typer.Argument(help="Where to write it.")],
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Save the control plane's store to a file, while the mesh runs."""
    from agent_reach.control_plane.backup.archive import checked_body

    try:
        if file.exists() and not (force and file.is_file()):
            raise InvalidRequest(f"{file} exists. Choose another name, or replace a file with --force.")
        content = MeshClient(options).control.backup()
        checked_body(content)
        write_private(file, content)
    except OSError as error:
        raise InvalidRequest(f"Cannot write {file}: {error.strerror}. Choose another place.") from None
    show(options, {"file": str(file), "bytes": len(content)}, lambda: print(f"Saved {len(content):,} bytes."))
    print_note("The root key is not in it. Keep a copy of root.pem too: a restore needs it.")


def restore(
    options: Options,
    file: Annotated[Path, typer.Argument(help="What `reachctl backup` wrote.")],
    force: Annotated[bool, typer.Option("--force", help="Even if the store is in use.")] = False,
) -> None:
    """Add to the store what it lacks from a backup of the same mesh."""
    from agent_reach.control_plane.backup.archive import checked_body

    try:
        checked_body(content := file.read_bytes())
    except OSError as error:
        raise InvalidRequest(f"Cannot read {file}: {error.strerror}. Check the path.") from None
    done = MeshClient(options).control.restore(content, force=force)
    made_at, added = _utc(done.made_at), dict(sorted(done.added.items()))
    listed = ", ".join(f"{kind} {count:,}" for kind, count in added.items()) or "nothing"
    policy = json.loads(done.unapplied_policy) if done.unapplied_policy else None

    def print_text() -> None:
        print(f"Restored the backup of {made_at}. Added: {listed}.")
        if policy:
            print("The mesh's policy is later, and still holds. To replace it with the backup's, run:")
            print(f"reachctl policy apply -f - <<'EOF'\n{as_yaml(policy)}EOF")

    show(options, {"made_at": made_at, "added": added, "unapplied_policy": policy}, print_text)


def _utc(moment: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment))
