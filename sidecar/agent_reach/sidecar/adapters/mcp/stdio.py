"""Runs an MCP server that the sidecar's operator configured, and reaches it by standard input and output."""

from __future__ import annotations

import asyncio
import contextlib
import os
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import Callable

from agent_reach.errors import Forbidden, Unreachable
from agent_reach.model.agent import Agent
from agent_reach.model.limits import MAX_BODY
from agent_reach.sidecar.adapters.mcp import reaper
from agent_reach.sidecar.adapters.mcp.adapter import McpAdapter, RpcRequest, Session, SessionLost
from agent_reach.sidecar.base.config import Command, Config
from agent_reach.sidecar.base.endpoint import parse_endpoint
from agent_reach.sidecar.context.inbound_call import InboundCall
from agent_reach.sidecar.protocols.mcp import wire

_INHERITED_VARIABLES = ("HOME", "LANG", "PATH", "TMPDIR")
_ON_ONE_LINE = bytes.maketrans(b"\r\n", b"  ")  # in valid JSON, these are only ever white space


class _Child:
    """One run of the command. A request that it never answers gets None."""

    def __init__(self, server: Process, reaper_process: Process) -> None:
        self._server, self._reaper = server, reaper_process
        self.waiting: dict[object, asyncio.Future[wire.Message | None]] = {}
        self.end_reason = ""

    @classmethod
    async def start(cls, command: Command) -> _Child:
        inherited = {name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ}
        server = await asyncio.create_subprocess_exec(
            *command.run,
            env=inherited | command.env,
            cwd=command.cwd,
            stdin=PIPE,
            stdout=PIPE,
            stderr=DEVNULL,  # servers log their payloads
            limit=MAX_BODY,
            start_new_session=True,
        )
        try:
            reaper_process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-I", "-S", reaper.__file__, str(server.pid)),
                stdin=PIPE,
                stdout=DEVNULL,
                stderr=DEVNULL,
                start_new_session=True,
            )
        except BaseException:
            server.kill()
            raise
        return cls(server, reaper_process)

    def write(self, message: bytes) -> None:
        assert self._server.stdin
        if not self._server.stdin.is_closing():
            self._server.stdin.write(message.translate(_ON_ONE_LINE) + b"\n")

    async def drain(self) -> bool:
        """Waits while the server is behind on its input. False if it has ended."""
        assert self._server.stdin
        self.check_exit()
        if not (self.end_reason or self._server.stdin.is_closing()):
            with contextlib.suppress(OSError):
                await self._server.stdin.drain()
                return not self.end_reason
        return False

    async def read(self, on_message: Callable[[wire.Message], None]) -> None:
        assert self._server.stdout
        try:
            async for line in self._server.stdout:
                if (message := wire.message_in(line)) is None:
                    continue  # stray output, such as a log line
                if message.method:
                    on_message(message)
                elif (future := self.waiting.get(message.id)) and not future.done():
                    future.set_result(message)
        except ValueError:
            self.end(f"it wrote a message over the limit of {MAX_BODY >> 20} MiB")
        finally:
            self.end("its process ended")

    def check_exit(self) -> None:
        """Needed because its output stays open if one of its own children outlives it."""
        if self._server.returncode is not None:
            self.end("its process ended")

    def end(self, reason: str) -> None:
        self.end_reason = self.end_reason or reason
        for process in (self._server, self._reaper):
            assert process.stdin
            process.stdin.close()
        for future in self.waiting.values():
            if not future.done():
                future.set_result(None)

    async def stop(self) -> None:
        self.end("it was stopped")
        await self._reaper.wait()


class StdioMcpAdapter(McpAdapter):
    stateless_first = False  # an older server may ignore any request that comes before `initialize`

    def __init__(self, agent: Agent, config: Config) -> None:
        super().__init__(agent, config)
        endpoint = parse_endpoint(agent.endpoint)
        self._name = endpoint.authority.lower()
        if self._name not in config.commands or endpoint.path.strip("/") or endpoint.query:
            raise Forbidden(
                f"This sidecar has no command for {agent.endpoint}. Write mcp+stdio://NAME, with a name "
                "that its operator declared under `commands`, in the file given as --config."
            )
        self._command = config.commands[self._name]
        self._child: _Child | None = None
        self._closed = False

    async def check_port(self) -> None:
        if self._child:
            self._child.check_exit()
        await self.current_session()

    async def negotiate(self) -> Session:
        if self._child:
            await self._child.stop()
        if self._closed:
            raise Unreachable(f"`{self.agent.name}` was removed.")
        try:
            self._child = child = await _Child.start(self._command)
        except (OSError, ValueError) as error:
            raise Unreachable(
                f"The command `{self._name}` cannot be started ({error}). Check its `run` and `cwd`."
            ) from None
        reading = self.in_background(child.read(lambda message: self.on_message(Session(), message)))
        try:
            session = await super().negotiate()
        except BaseException:
            child.end("it was stopped")
            raise
        reading.add_done_callback(lambda _: setattr(session, "lost", True))
        return session

    async def request(self, session: Session, sent: RpcRequest, inbound: InboundCall | None) -> wire.Message:
        child = self._child
        assert child
        if session.lost or not await child.drain():
            session.lost = True
            raise SessionLost if inbound else self._ended(sent)
        if inbound:
            inbound.sending()
        child.waiting[sent.id] = asyncio.get_running_loop().create_future()
        child.write(sent.body)
        try:
            answer = await child.waiting[sent.id]
        except asyncio.CancelledError:
            self.cancel(session, sent)
            raise
        finally:
            del child.waiting[sent.id]
        if answer is None:
            session.lost = True
            raise self.reply_lost(child.end_reason) if inbound else self._ended(sent)
        return answer

    def _ended(self, sent: RpcRequest) -> Unreachable:
        return Unreachable(
            f"The command `{self._name}` ended before it answered {sent.method}. Run it by hand to see why."
        )

    async def send(self, session: Session, method: str, body: bytes) -> None:
        if self._child:
            self._child.write(body)

    async def listen(self, session: Session) -> None:
        session.listening = True
        if session.stateless:
            sent = self.subscription(session)
            await self.send(session, sent.method, sent.body)

    async def aclose(self) -> None:
        self._closed = True
        await super().aclose()
        if self._child:
            await self._child.stop()
