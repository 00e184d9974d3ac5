"""Selects the mesh that a command is for, and never mixes two."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from agent_reach._servers.daemon.address import Address
from agent_reach._servers.model.policy import Policy
from agent_reach._servers.rpc.token import Token
from agent_reach.errors import AmbiguousRoute, Forbidden, InvalidRequest, NotFound, Unavailable
from agent_reach.model.agent import ListedAgent
from agent_reach.model.names import near_names, suggestion
from agent_reach.reachctl.clients.running_meshes import RunningMesh, running_meshes
from agent_reach.reachctl.options import Options
from agent_reach.reachctl.output import print_note

if TYPE_CHECKING:
    from agent_reach.reachctl.clients.control import ControlClient
    from agent_reach.reachctl.clients.remote_route import RemoteRouter
    from agent_reach.reachctl.clients.sidecar import SidecarClient


def _client(url: str | None) -> SidecarClient:
    """A client for the sidecar at `url`, or at the SDK's default address for None."""
    from agent_reach.reachctl.clients.sidecar import SidecarClient

    return SidecarClient(gateway_url=url)


class MeshClient:
    """Access to the mesh that the options name. A matching `reachctl up` supplies what they omit."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self.names_control = bool(options.control or options.token_file)

    @cached_property
    def control(self) -> ControlClient:
        from agent_reach.reachctl.clients.control import ControlClient

        return ControlClient(*self.control_access)

    @property
    def has_control(self) -> bool:
        return bool(self.names_control or self._running)

    @property
    def sidecar_url(self) -> str | None:
        """The URL from --url, or of the sidecar that `reachctl up` runs. It may be down."""
        return self._options.url or (self._running.urls[0] if self._running else None)

    @property
    def control_access(self) -> tuple[list[Address], Token]:
        options, running = self._options, self._running
        address = options.control or (running and running.control)
        token_file = options.token_file or (running and running.token_file)
        if address and token_file:
            return Address.parse_list(address), Token.read(Path(token_file))
        if address:
            raise InvalidRequest("--control needs --token-file, such as admin.token in its data folder.")
        if token_file or options.url:
            raise InvalidRequest("This needs the control plane. Give both --control and --token-file.")
        raise _no_mesh()

    @cached_property
    def sidecar(self) -> SidecarClient:
        """The sidecar to call through."""
        if url := self._options.url:
            if self.names_control:
                self._check_belongs(url)
            return _client(url)
        if self._running:
            return _client(self._running.urls[0])
        if local := self.local_sidecars():
            return next(iter(local.values()))
        if not self.names_control:
            raise _no_mesh()
        raise Unavailable(
            "This needs a sidecar of that mesh, and none was found on this machine. "
            "Give one with --url, or start one with `reach-sidecar`."
        )

    @cached_property
    def router(self) -> SidecarClient | RemoteRouter:
        """The client for queries and feedback: the control plane if only it was named, else a sidecar."""
        if self.names_control and not self._options.url:
            from agent_reach.reachctl.clients.remote_route import RemoteRouter

            return RemoteRouter(self.control)
        return self.sidecar

    def policy(self) -> Policy:
        """The current policy, or the defaults if it cannot be read."""
        if self.has_control:
            return self.control.policy_or_defaults()
        print_note("A sidecar does not show the policy, so the default settings are assumed.")
        return Policy()

    def local_sidecars(self) -> dict[str, SidecarClient]:
        """By id, the sidecars on this machine that are known to be in this mesh."""
        urls = [self._options.url] if self._options.url else []
        urls += self._running.urls if self._running else []
        clients = [_client(url) for url in urls] or [_client(None)]
        found = {id_: client for client in clients if (id_ := client.sidecar_id())}
        members = self._members() if self.names_control else found
        return {id_: client for id_, client in found.items() if id_ in members}

    def agents(self, **filters: str) -> list[ListedAgent]:
        """Lists agents from the control plane, or from a sidecar if no control plane is known."""
        source = self.control if self.has_control else self.sidecar
        found = source.agents(**{name: value for name, value in filters.items() if value})
        return sorted(found, key=lambda agent: (agent.namespace, agent.name, agent.agent_id))

    def instances_of(self, wanted: str, namespace: str) -> list[ListedAgent]:
        """The instance with that id, or else every replica of the agent with that name."""
        for field in ("agent_id", "name"):
            found = self.agents(namespace=namespace, **{field: wanted}) if wanted else []
            found = [agent for agent in found if agent.namespace == namespace] or found
            spaces = sorted({agent.namespace for agent in found})
            if len(spaces) > 1:
                raise AmbiguousRoute(f"`{wanted}` is in {' and '.join(spaces)}. Choose one with --namespace.")
            if found:
                return found
        known = (name for agent in self.agents(namespace=namespace) for name in (agent.name, agent.agent_id))
        hint = suggestion(near_names(wanted, known)) or " `reachctl agents` lists them."
        raise NotFound(f"No agent has the name or id `{wanted}`.{hint}")

    @cached_property
    def _running(self) -> RunningMesh | None:
        return next(filter(self._fits, running_meshes()), None)

    def _fits(self, mesh: RunningMesh) -> bool:
        options = self._options
        if options.control and mesh.control not in _normalized(options.control).split(","):
            return False
        if options.token_file:
            return _root_of(mesh.token_file) == Token.read(Path(options.token_file)).root_fingerprint
        return bool(options.control) or not options.url or _normalized(options.url) in mesh.urls

    def _members(self) -> set[str]:
        return {sidecar.id for sidecar in self.control.sidecars()}

    def _check_belongs(self, url: str) -> None:
        try:
            members = self._members()
        except Unavailable:  # sidecars carry calls through an outage, so this must not stop one
            print_note(f"The control plane is down, so it is not known whether {url} is in its mesh.")
            return
        if (id_ := _client(url).sidecar_id()) is None:
            raise Unavailable(f"No sidecar is ready at {url}. Check --url and REACH_URL.")
        if id_ not in members:
            raise Forbidden(
                f"The sidecar at {url} is in another mesh, or outside the token's scope. "
                "Check --url and REACH_URL against --control and --token-file."
            )


def _no_mesh() -> Unavailable:
    return Unavailable(
        "No mesh is running. Start one with `reachctl up`, or give --control and --token-file."
    )


def _normalized(address: str) -> str:
    return address.replace("localhost:", "127.0.0.1:").rstrip("/")


def _root_of(token_file: str) -> str | None:
    try:
        return Token.read(Path(token_file)).root_fingerprint
    except InvalidRequest:
        return None
