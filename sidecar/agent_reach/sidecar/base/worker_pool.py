"""Keeps the parsing of a huge document from stalling every other call.

Time goes by the number of values, not bytes. A thread would hold the interpreter's lock just the same,
so past a point the work goes to a process of its own, which also gives its memory back.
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
    """`function(text, *more)`. It must be a plain function of arguments that can be pickled."""
    if len(text) <= _MAX_BYTES_UNCOUNTED or not has_more_values(text, _MAX_VALUES, b",[&"):
        return function(text, *more)
    return await run_in_worker(function, text, *more)


async def walk_with(function: Callable[..., T], text: bytes, *more: Any) -> T:
    """The same, for a function that visits each value in Python, of JSON, XML, a form or prose."""
    if not has_more_values(text, _MAX_VALUES_WALKED, b",[{<&=`~"):
        return function(text, *more)
    return await run_in_worker(function, text, *more)


async def run_in_worker(function: Callable[..., T], text: bytes, *more: Any) -> T:
    """The same, always in a process of its own: for input that is not JSON, and is known to be heavy."""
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
