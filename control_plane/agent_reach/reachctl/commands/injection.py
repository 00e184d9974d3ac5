"""The command that adds sidecars to Kubernetes manifests."""

from pathlib import Path
from typing import Annotated

import typer


def inject(
    file: Annotated[
        typer.FileBinaryRead, typer.Option("--file", "-f", help="Manifests; - is standard input.")
    ],
    settings: Annotated[
        Path,
        typer.Option(
            envvar="REACH_SETTINGS",
            metavar="FILE",
            help="What `kubectl get configmap RELEASE-injector -o jsonpath={.data.settings}` prints.",
        ),
    ],
) -> None:
    """Print manifests with the sidecar added to labelled pods, as the webhook would add it."""
    from agent_reach.injector.manifests import inject_into_manifests
    from agent_reach.injector.settings import read_settings

    print(inject_into_manifests(file.read(), file.name, read_settings(settings)), end="")
