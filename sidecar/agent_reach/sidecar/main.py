"""The `reach-sidecar` program: opens its ports, joins the mesh, and drains on SIGTERM."""

from __future__ import annotations

import argparse
import asyncio
import contextlib
import gc
import logging
import time
from typing import TYPE_CHECKING

from agent_reach._servers.daemon.address import Address, is_loopback
from agent_reach._servers.daemon.data_folder import open_folder, write_addresses
from agent_reach._servers.daemon.logs import logging_in_background
from agent_reach._servers.daemon.probes import serving_probes
from agent_reach._servers.model.checkup import Checkup
from agent_reach._servers.rpc.token import Token
from agent_reach.errors import ReachError
from agent_reach.http.server import HttpServer
from agent_reach.model.agent import Agent
from agent_reach.sidecar.app import App
from agent_reach.sidecar.base.config import Config, read_config
from agent_reach.sidecar.control.connection import ControlConnection
from agent_reach.sidecar.control.credentials import Credentials
from agent_reach.sidecar.control.service_account import ServiceAccountToken
from agent_reach.sidecar.flags import LOOPBACK, sidecar_program
from agent_reach.sidecar.frontends.http.server import LocalApi
from agent_reach.sidecar.hold import serve_hold
from agent_reach.sidecar.hosting.agent_file import read_agents
from agent_reach.sidecar.hosting.endpoint_rules import EndpointRules
from agent_reach.sidecar.hosting.registrations import Registrations
from agent_reach.sidecar.telemetry.outputs import Outputs, logs_and_traces

if TYPE_CHECKING:
    from agent_reach.sidecar.frontends.grpc.server import GrpcServer

log = logging.getLogger(__name__)

_OWN_HOST = {"0.0.0.0": LOOPBACK, "::": "::1"}


class _Stop(Exception):
    """Ends the task group."""


def main() -> None:
    sidecar_program().run(_run)


async def _run(flags: argparse.Namespace, stopping: asyncio.Event) -> None:
    with logging_in_background(), logs_and_traces(flags) as outputs:
        await _serve(flags, stopping, outputs)


async def _serve(flags: argparse.Namespace, stopping: asyncio.Event, outputs: Outputs) -> None:
    agents = [agent for file in flags.agent for agent in read_agents(file)]
    static = [agent for file in flags.bypass for agent in read_agents(file)]
    config = read_config(flags.config) if flags.config else Config()
    token = (
        ServiceAccountToken(flags.token_file, flags.root_file)
        if flags.root_file
        else Token.read(flags.token_file)
    )
    open_folder(flags.data, exclusive=True)
    credentials = Credentials(flags.data, token)
    control = ControlConnection(flags.control, credentials)
    app: App | None = None  # once it has joined
    ready: App | None = None  # once it has routes too

    async def checkup() -> Checkup:
        from agent_reach.sidecar.doctor.checks import examine  # few sidecars are ever asked

        return await examine(ready, control)

    api = LocalApi(
        control,
        checkup,
        drain_seconds=flags.drain,
        exposed=not is_loopback(flags.host),
        console_url=flags.console_url,
    )
    server = HttpServer(api.handle)
    try:
        await server.start(flags.host, flags.port)
    except OSError as error:
        raise Address(flags.host, flags.port).cannot_listen(error, "--port or --host") from None
    bound = Address(flags.host, server.port)
    if not is_loopback(bound.host):
        log.warning("The local API is on %s. Whoever reaches it acts as this sidecar.", bound)
    url = f"http://{bound._replace(host=_OWN_HOST.get(bound.host, bound.host))}"
    closing = contextlib.AsyncExitStack()
    others = await closing.enter_async_context(
        serving_probes(flags.http, readiness=api.readiness, metrics=api.metrics)
    )
    others |= await closing.enter_async_context(serving_probes(flags.probes, readiness=api.readiness))
    if flags.hold:
        closing.push_async_callback((await serve_hold(flags.hold, api, flags.drain)).close)
    grpc_server = None if flags.grpc_port is None else await _serve_grpc(flags.grpc_port, api)
    write_addresses(
        flags.data, url=url, **others, **({"grpc": str(grpc_server.address)} if grpc_server else {})
    )

    async def start(tasks: asyncio.TaskGroup) -> None:
        nonlocal app, ready
        await control.join(once=bool(static))
        rules = EndpointRules(flags.allow_endpoint, server.port)
        joined = App(flags.data, credentials, control, rules, config, outputs)
        closing.callback(joined.recorder.flush)
        await joined.start(flags.peer, flags.advertise, tasks)
        app = joined
        for agent in agents:
            tasks.create_task(_keep_registering(app.registrations, app.preflight.complete(agent)))
        for agent in static:
            app.registrations.add_static(agent)
        if not static:
            await app.routes.has_routes.wait()
        ready = app
        api.open(app)
        if grpc_server:
            await grpc_server.report(serving=True)
        # Calls leave no cycles, so frequent collections would only scan what is in flight or lives for ever.
        gc.freeze()
        gc.set_threshold(10_000)
        log.info("Sidecar %s is ready at %s", app.identity.id, url)

    try:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(start(tasks))
            await stopping.wait()
            if app:
                await _shut_down(app, server, grpc_server, flags.drain)
            raise _Stop
    except ExceptionGroup as group:
        if not isinstance(group.exceptions[0], _Stop):
            raise group.exceptions[0] from None
    finally:
        await closing.aclose()
        if grpc_server:
            await grpc_server.close()


async def _serve_grpc(port: int, api: LocalApi) -> GrpcServer:
    from agent_reach.sidecar.frontends.grpc.server import GrpcServer  # only --grpc-port needs it

    server = GrpcServer(Address(LOOPBACK, port), api.sidecar)
    await server.start()
    return server


async def _shut_down(app: App, server: HttpServer, grpc_server: GrpcServer | None, seconds: float) -> None:
    """Its agents' calls end first, then the chains that began here, and last the links that those need."""
    log.info("Draining")
    deadline = time.monotonic() + seconds
    if grpc_server:
        await grpc_server.report(serving=False)
    await app.drain(seconds)
    await asyncio.gather(*(one.close(deadline - time.monotonic()) for one in (server, grpc_server) if one))
    await app.close(deadline - time.monotonic())


async def _keep_registering(registrations: Registrations, agent: Agent) -> None:
    """Retries for ever, since the agent may start after its sidecar."""
    problem, pause = "", 0.05
    while True:
        try:
            await registrations.register(agent, keep=False)
            registrations.awaited.pop(agent.key, None)
            return
        except ReachError as error:
            registrations.awaited[agent.key] = error.detail
            if error.detail != problem:
                log.warning(
                    "`%s` is not registered yet; the sidecar keeps trying. %s", agent.name, error.detail
                )
            problem, pause = error.detail, min(pause * 2, 1)
        await asyncio.sleep(pause)


if __name__ == "__main__":
    main()
