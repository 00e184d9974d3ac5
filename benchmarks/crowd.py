"""Many light sidecars in a few processes, and the questions that a benchmark puts to all of them."""

import asyncio
import gc
import logging
import multiprocessing
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import cycle
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import uvloop

from agent_reach._servers.daemon.address import Address
from agent_reach._servers.daemon.program import allow_many_sockets
from agent_reach._servers.rpc.token import Token
from benchmarks.catalogue import catalogue_document
from benchmarks.load import BenchmarkFailed
from tests.harness.light_sidecar import LightSidecar
from tests.harness.mesh import Control

_PROCESSES = 2
_PATIENCE_SECONDS = 120


class Crowd:
    def __init__(self, pipes: list[Connection]) -> None:
        self._pipes = pipes

    def host_agents(self, agents: int, capabilities: int, *, wordings: int) -> None:
        """The sidecars share that many agents, each with that many capabilities."""
        self._ask("host_agents", agents, capabilities, wordings)

    def wait_in_step(self, routes: int) -> None:
        """Until each sidecar is connected and holds that many routes, none of them suspect."""
        self._ask("wait_in_step", routes)

    def arrivals(self, key: str) -> list[float]:
        """Waits until each sidecar has the route, and says when it came, on the monotonic clock."""
        return [moment for moments in self._ask("arrivals", key) for moment in moments]

    def _ask(self, *question: object) -> list[Any]:
        for pipe in self._pipes:
            pipe.send(question)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        if not all(pipe.poll(max(0, deadline - time.monotonic())) for pipe in self._pipes):
            raise BenchmarkFailed(f"It waited {_PATIENCE_SECONDS} s for the sidecars: {question}.")
        return [pipe.recv() for pipe in self._pipes]


@contextmanager
def crowd_of(size: int, folder: Path, control: Control) -> Iterator[Crowd]:
    context, pipes, processes = multiprocessing.get_context("spawn"), [], []
    try:
        for first in range(_PROCESSES):
            ours, theirs = context.Pipe()
            arguments = theirs, range(first, size, _PROCESSES), folder, control.address, control.token_file
            processes.append(context.Process(target=_serve, args=arguments))
            processes[-1].start()
            pipes.append(ours)
            theirs.close()
        yield Crowd(pipes)
    finally:
        for process in processes:
            process.kill()
            process.join()


class _Part:
    """One process's share of the crowd."""

    def __init__(self, sidecars: list[LightSidecar], first: int) -> None:
        self._sidecars, self._first = sidecars, first

    async def host_agents(self, agents: int, capabilities: int, wordings: int) -> None:
        for number, sidecar in zip(range(self._first, agents, _PROCESSES), cycle(self._sidecars)):
            sidecar.host(catalogue_document("http://127.0.0.1:9/", number, capabilities, wordings))

    async def wait_in_step(self, routes: int) -> None:
        await self._until(lambda s: s.control.session and len(s.learnt_at) == routes and not s.suspects)

    async def arrivals(self, key: str) -> list[float]:
        await self._until(lambda sidecar: key in sidecar.learnt_at)
        return [sidecar.learnt_at[key] for sidecar in self._sidecars]

    async def _until(self, holds: Callable[[LightSidecar], object]) -> None:
        while not all(map(holds, self._sidecars)):  # noqa: ASYNC110
            await asyncio.sleep(0.05)


def _serve(pipe: Connection, numbers: range, folder: Path, control: str, token_file: Path) -> None:
    async def serve() -> None:
        replicas, token = Address.parse_list(control), Token.read(token_file)
        sidecars = [LightSidecar(folder / str(number), replicas, token) for number in numbers]
        async with asyncio.TaskGroup() as tasks:
            for sidecar in sidecars:
                tasks.create_task(sidecar.run())
            while True:
                method, *arguments = await asyncio.to_thread(pipe.recv)
                pipe.send(await getattr(_Part(sidecars, numbers.start), method)(*arguments))

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the benchmark, which ends this
    logging.disable(logging.WARNING)  # each would say that the control plane is down
    gc.disable()  # a collection would stop hundreds of sidecars at once
    allow_many_sockets()
    uvloop.run(serve())
