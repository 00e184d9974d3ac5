"""Parses huge documents in worker processes, so that they do not stall other calls.

The cost depends on the number of values, not bytes. A thread would still hold the GIL, and a process
also gives its memory back when it ends.
"""

from __future__ import annotations

import asyncio
import gc
import pickle
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from agent_reach.errors import Overloaded, ReachError
from agent_reach.model.limits import has_more_values

T = TypeVar("T")

_MAX_VALUES = 100_000
_MAX_BYTES_UNCOUNTED = 1 << 20
_MAX_VALUES_WALKED = 10_000
_workers = asyncio.Semaphore(2)


async def parse_with(function: Callable[..., T], text: bytes, *more: Any) -> T:
    """Calls `function(text, *more)`, in a worker if `text` is heavy. All of them must be picklable."""
    if len(text) <= _MAX_BYTES_UNCOUNTED or not has_more_values(text, _MAX_VALUES, b",[&"):
        return function(text, *more)
    return await run_in_worker(function, text, *more)


async def walk_with(function: Callable[..., T], text: bytes, *more: Any) -> T:
    """Like `parse_with`, with a lower limit, for Python code that walks JSON, XML, a form or prose."""
    if not has_more_values(text, _MAX_VALUES_WALKED, b",[{<&=`~"):
        return function(text, *more)
    return await run_in_worker(function, text, *more)


async def run_in_worker(function: Callable[..., T], text: bytes, *more: Any) -> T:
    """Calls `function(text, *more)` in a new process."""
    async with _workers:
        pipe = asyncio.subprocess.PIPE
        worker = await asyncio.create_subprocess_exec(
            sys.executable, "-P", "-m", __name__, stdin=pipe, stdout=pipe
        )
        try:
            output, _ = await worker.communicate(pickle.dumps((function, text, *more)))
        finally:
            if worker.returncode is None:
                worker.kill()
    if worker.returncode:
        raise Overloaded("The sidecar ran out of memory while checking this body. Send a smaller one.")
    result: T = pickle.loads(output)
    if isinstance(result, ReachError):
        raise result
    return result


def _work() -> object:
    gc.disable()
    function, *arguments = pickle.load(sys.stdin.buffer)
    try:
        return function(*arguments)
    except ReachError as error:
        return error


if __name__ == "__main__":
    pickle.dump(_work(), sys.stdout.buffer)
