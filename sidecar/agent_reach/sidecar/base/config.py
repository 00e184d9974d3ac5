"""The operator's configuration file: credentials, and the commands that the sidecar may run.

A registration can name one of these. It cannot define one, and the registry never holds them.
"""

from __future__ import annotations

import base64
import os
import re
import ssl
from pathlib import Path
from typing import Annotated
from urllib.parse import unquote

from msgspec import Meta
from msgspec.structs import replace

from agent_reach.errors import Forbidden, InvalidRequest
from agent_reach.model.agent import Agent
from agent_reach.model.codec import Document, Reader
from agent_reach.sidecar.base.endpoint import parse_endpoint


class Credential(Document, kw_only=True, frozen=True):
    """A secret, and the one place that it may be sent. In its values, `${NAME}` is a variable."""

    endpoint: Annotated[str, Meta(description="It is sent only to this URL and the paths below it.")]
    headers: Annotated[dict[str, str], Meta(description="HTTP headers, or gRPC metadata.")] = {}
    username: Annotated[str | None, Meta(description="For a broker, or for HTTP basic authentication.")] = (
        None
    )
    password: str | None = None
    ca_file: Annotated[str | None, Meta(description="The roots to trust, in place of the system's.")] = None
    cert_file: Annotated[str | None, Meta(description="A client certificate.")] = None
    key_file: str | None = None

    def covers(self, url: str) -> bool:
        own, other = parse_endpoint(self.endpoint), parse_endpoint(url)
        prefix, steps = (unquote(one.path).replace("\\", "/").split("/") for one in (own, other))
        prefix = prefix[:-1] if prefix[-1] == "" else prefix
        same_server = (own.transport, own.host, own.port) == (other.transport, other.host, other.port)
        climbs = any(step.partition(";")[0] == ".." for step in steps)
        return same_server and steps[: len(prefix)] == prefix and not climbs

    def all_headers(self) -> dict[str, str]:
        """`headers`, with basic authentication if there is a `username`."""
        if not self.username:
            return self.headers
        pair = f"{self.username}:{self.password or ''}".encode()
        return self.headers | {"authorization": f"Basic {base64.b64encode(pair).decode()}"}

    def tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cafile=self.ca_file)
        if self.cert_file:
            context.load_cert_chain(self.cert_file, self.key_file)
        return context

    def __repr__(self) -> str:
        return f"Credential({self.endpoint!r})"


class Command(Document, kw_only=True, frozen=True):
    """An MCP server on standard input and output, which `mcp+stdio://NAME` starts."""

    run: Annotated[
        list[str], Meta(min_length=1, description="The program and its arguments. No shell is used.")
    ]
    env: Annotated[dict[str, str], Meta(description="Its variables; `${NAME}` is one of the sidecar's.")] = {}
    cwd: str | None = None

    def __repr__(self) -> str:
        return f"Command({self.run[0]!r})"


class Config(Document, kw_only=True, frozen=True):
    """The file given as `reach-sidecar --config`."""

    credentials: Annotated[dict[str, Credential], Meta(description="By name.")] = {}
    commands: Annotated[dict[str, Command], Meta(description="By name, in lower case.")] = {}

    def credential_for(self, agent: Agent) -> Credential | None:
        if not agent.credential:
            return None
        credential = self.credentials.get(agent.credential)
        if credential is None or not credential.covers(agent.endpoint):
            raise Forbidden(
                f"This sidecar has no credential `{agent.credential}` for {agent.endpoint}. "
                "Its operator declares one, with that endpoint, in the file given as --config."
            )
        return credential


def read_config(path: Path) -> Config:
    # Imported here, so that only a sidecar with a file loads YAML.
    from agent_reach._servers.model.yaml_file import read_documents

    def expand(value: str) -> str:
        try:
            # Only the braced form, so that a secret may hold a bare `$`.
            return re.sub(r"\$\{(\w+)\}", lambda found: os.environ[found[1]], value)
        except KeyError as error:
            raise InvalidRequest(f"{path} uses the variable {error}, which is not set.") from None

    credentials, commands = {}, {}
    for config in read_documents(path, Reader(Config, "configuration")):
        for name, given in config.credentials.items():
            credentials[name] = credential = replace(
                given,
                headers={header.lower(): expand(value).strip() for header, value in given.headers.items()},
                username=given.username and expand(given.username),
                password=given.password and expand(given.password),
            )
            _check(credential, f"`credentials.{name}` in {path}")
        for name, command in config.commands.items():
            commands[name.lower()] = replace(
                command, env={key: expand(value) for key, value in command.env.items()}
            )
    return Config(credentials=credentials, commands=commands)


def _check(credential: Credential, place: str) -> None:
    if not all((name + value).isprintable() for name, value in credential.headers.items()):
        raise InvalidRequest(f"{place} has a header with a line break in it.")
    try:
        if not parse_endpoint(credential.endpoint).host:
            raise ValueError("`endpoint` must be a URL")
        if credential.password and not credential.username:
            raise ValueError("`password` needs a `username`")
        if credential.key_file and not credential.cert_file:
            raise ValueError("`key_file` needs a `cert_file`")
        if credential.ca_file or credential.cert_file:
            credential.tls()
    except (OSError, ValueError) as error:
        raise InvalidRequest(f"{place} cannot be used: {error}.") from None
