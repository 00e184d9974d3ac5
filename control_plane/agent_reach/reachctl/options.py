"""The options that commands share, which may stand before or after the command's name."""

import functools
import inspect
import os
from collections.abc import Callable
from enum import StrEnum
from typing import Annotated, Any, NamedTuple, cast

import typer

_PANEL = "Which mesh (default: the latest `reachctl up`)"
_VARIABLES = {"control": "REACH_CONTROL", "token_file": "REACH_TOKEN_FILE", "url": "REACH_URL"}


class Format(StrEnum):
    table = "table"
    json = "json"
    yaml = "yaml"


def _mesh_option(name: str, metavar: str, description: str) -> Any:
    # The variable is read in `resolve_options`: read here, it would override a flag before the command.
    return typer.Option(metavar=metavar, help=f"{description} ({_VARIABLES[name]}).", rich_help_panel=_PANEL)


class Options(NamedTuple):
    output: Annotated[Format | None, typer.Option("--output", "-o", help="How to print.")] = None
    control: Annotated[str | None, _mesh_option("control", "HOST:PORT", "The control plane")] = None
    token_file: Annotated[str | None, _mesh_option("token_file", "FILE", "Its token")] = None
    url: Annotated[str | None, _mesh_option("url", "ADDRESS", "A sidecar's local API")] = None


Namespace = Annotated[str, typer.Option("--namespace", "-n", help="Only this namespace and those below it.")]
Encoding = Annotated[str, typer.Option(help="The file's, such as gb18030, cp1252 or utf-16.")]


def with_options(command: Callable[..., None]) -> Callable[..., None]:
    """Turns a function whose first parameter is an `Options` into a command with those flags."""

    @functools.wraps(command)
    def run(*, context: typer.Context, **arguments: Any) -> None:
        own = {name: value for name, value in arguments.items() if name not in Options._fields}
        if context.invoked_subcommand is None:
            command(resolve_options(context), **own)

    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [
        *list(inspect.signature(command).parameters.values())[1:],
        inspect.Parameter("context", keyword, annotation=typer.Context),
        *(shared.replace(kind=keyword) for shared in inspect.signature(Options).parameters.values()),
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def resolve_options(context: typer.Context) -> Options:
    """The last flag wins, wherever it stands, and any flag wins over its variable."""
    given: dict[str, Any] = {name: os.environ.get(variable) or None for name, variable in _VARIABLES.items()}
    if context.parent:
        given = resolve_options(cast(typer.Context, context.parent))._asdict()
    return Options(**given | {name: value for name in Options._fields if (value := context.params.get(name))})
