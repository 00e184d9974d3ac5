"""What every test agent does, whatever protocol it speaks.

Each module in `agents/` has an async context manager, `serve(work, name)`, which serves a `Work` and gives
the agent document to register. It offers `work` and, if `STREAMS` is true, `count`.

Each module in `callers/` has `call(sidecar, agent, capability, payload, *, timeout, key, context)`, which
returns the result or raises a `ReachError`, and, if `STREAMS` is true, an async generator `stream`.
"""

import asyncio


class WorkFailed(Exception):
    """A business error, which an agent reports in its protocol's own way."""


class Work:
    def __init__(self):
        self.runs, self.cancelled = [], []
        self.release = asyncio.Event()
        self.call_on = None  # awaited with the context handle

    async def run(self, payload, headers):
        """`headers` is what the mesh told the agent, with names in lower case."""
        self.runs.append((payload, headers))
        if payload["do"] == "fail":
            raise WorkFailed("no such invoice")
        if payload["do"] == "hang":
            await self._hang(payload)
        if payload["do"] == "call_on":
            return {"said": await self.call_on(headers["reach-context"])}
        return {"said": payload["text"]}

    async def count(self, payload, headers):
        """Gives one value, and the next only once released."""
        self.runs.append((payload, headers))
        yield {"said": "one"}
        await self._hang(payload)
        yield {"said": "two"}

    async def _hang(self, payload):
        try:
            await self.release.wait()
        except asyncio.CancelledError:
            self.cancelled.append(payload)
            raise
