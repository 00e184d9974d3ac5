"""Commands for tokens, and for revoking a sidecar."""

import time
from typing import Annotated

import typer

from agent_reach.model.duration import Duration
from agent_reach.reachctl.clients.discovery import MeshClient
from agent_reach.reachctl.options import Options
from agent_reach.reachctl.output import counted, print_table, show

Unlisted = Annotated[
    bool, typer.Option("--unlisted", help="Revoke it even if it is not listed, as after a wiped store.")
]


def create(
    options: Options,
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", help="Where its holder may register, call or look.")
    ] = "",
    agent: Annotated[str, typer.Option(help="The only agent name that it may register.")] = "",
    expires: Annotated[
        str, typer.Option(metavar="DURATION", help="How long it can be used. Sidecars that joined stay.")
    ] = "24h",
    read_only: Annotated[
        bool, typer.Option("--read-only", help="It can look, and cannot join, teach or change.")
    ] = False,
) -> None:
    """Print a token with which a sidecar joins one namespace, or a person looks."""
    if not (namespace or read_only):
        raise typer.BadParameter("give a name, such as finance/eu.", param_hint="--namespace")
    try:
        lifetime = Duration.parse(expires)
    except ValueError:
        raise typer.BadParameter("give from 1s to 3650d, such as 30d.", param_hint="--expires") from None
    made = MeshClient(options).control.create_token(namespace, agent, lifetime, read_only=read_only)
    show(
        options,
        {"token": made.token, "id": made.id, "expires_at": made.expires_at},
        lambda: print(made.token),
    )


def list_tokens(options: Options) -> None:
    """List the tokens that were made. Their secrets are not kept."""
    found = MeshClient(options).control.tokens()
    documents = [{field: getattr(t, field) for field in t.DESCRIPTOR.fields_by_name} for t in found]
    rows = [
        (t.id, t.role, t.scope or "(all)", t.agent or "-", t.status, t.sidecars, _when(t.expires_at))
        for t in found
    ]
    headings = ["ID", "ROLE", "SCOPE", "AGENT", "STATUS", "SIDECARS", "EXPIRES"]
    show(options, {"tokens": documents}, lambda: print_table(headings, rows, wrap=False))


def revoke(
    options: Options,
    token_id: Annotated[str, typer.Argument(metavar="ID", help="From `reachctl token list`.")],
    unlisted: Unlisted = False,
) -> None:
    """Revoke a token, and shut out the sidecars that joined with it. An admin token is replaced."""
    done = MeshClient(options).control.revoke_token(token_id, unlisted=unlisted)
    message = (
        f"Revoked the token {token_id}, and shut out {counted(len(done.sidecars), 'sidecar', 'sidecars')}."
    )
    if token_id.startswith("admin"):
        message += " The new one is admin.token in each replica's data folder."
    show(options, {"revoked": token_id, "sidecars": list(done.sidecars)}, lambda: print(message))


def revoke_sidecar(
    options: Options,
    sidecar_id: Annotated[str, typer.Argument(metavar="ID", help="From `reachctl sidecars`.")],
    unlisted: Unlisted = False,
) -> None:
    """Shut one sidecar out of the mesh."""
    token_id = MeshClient(options).control.revoke_sidecar(sidecar_id, unlisted=unlisted).token_id
    message = f"Shut out the sidecar {sidecar_id}."
    if token_id == "kubernetes":
        message += (
            " Its ServiceAccount can join a new one, unless the policy's `service_accounts` refuses it."
        )
    elif token_id:
        message += (
            f" While its token is valid, that can join a new one: see `reachctl token revoke {token_id}`."
        )
    show(options, {"revoked": sidecar_id, "token_id": token_id}, lambda: print(message))


def _when(seconds: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%SZ", time.gmtime(seconds)) if seconds else "never"
