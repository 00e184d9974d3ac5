"""Compares SDK to SDK through two sidecars with httpx calling FastAPI directly, on a 1 KB call.

Run `python -m tests.sdk.cost_per_call`, with fastapi and uvicorn installed.
"""

import asyncio
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import psutil

from agent_reach import AsyncReachClient, ReachClient
from tests.harness.mesh import Mesh, clean_environment
from tests.harness.waiting import wait_for

CALLS, IN_FLIGHT, PAYLOAD = 4000, 8, {"text": "x" * 1000}
NODE = """
from agent_reach import AgentNode
node = AgentNode("echo")
@node.capability(description="Echoes")
def plain(text: str): return {"text": text}
@node.capability(description="Echoes")
async def coroutine(text: str): return {"text": text}
node.start()
"""
FASTAPI = """
import sys, fastapi, pydantic, uvicorn
app = fastapi.FastAPI()
class Text(pydantic.BaseModel): text: str
@app.post("/plain")
def plain(body: Text) -> Text: return body
@app.post("/coroutine")
async def coroutine(body: Text) -> Text: return body
uvicorn.run(app, port=int(sys.argv[1]), log_level="error")
"""


def one_at_a_time(call):
    def timed():
        started = time.perf_counter()
        call()
        return time.perf_counter() - started

    return lambda count: f"median {statistics.median(timed() for _ in range(count)) * 1e6:.0f} µs"


def several_at_once(runner, call):
    async def caller(count):
        for _ in range(count):
            await call()

    async def run(count):
        await asyncio.gather(*(caller(count // IN_FLIGHT) for _ in range(IN_FLIGHT)))
        return f"{IN_FLIGHT} in flight"

    return lambda count: runner.run(run(count))


def report(title, run, **servers):
    def spent():
        used = {
            name: sum(sum(psutil.Process(p.pid).cpu_times()[:2]) for p in ps) for name, ps in servers.items()
        }
        return {"client": time.process_time(), **used}

    run(200)
    before, note, after = spent(), run(CALLS), spent()
    costs = {name: round((after[name] - before[name]) / CALLS * 1e6) for name in before}
    print(f"{title:16} {sum(costs.values()):5} µs of CPU a call {costs}, {note}")


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def main():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder, Mesh(Path(folder)) as mesh, asyncio.Runner() as runner:
        near, far = mesh.add_sidecar(), mesh.add_sidecar()
        node = subprocess.Popen([sys.executable, "-c", NODE], env=clean_environment(REACH_URL=far.url))
        app = subprocess.Popen([sys.executable, "-c", FASTAPI, str(port)])
        try:
            near.wait_for_agent("echo")
            wait_for(lambda: listening(port))
            meshed = {"agent": [node], "sidecars": [near.process, far.process]}
            direct = {"base_url": f"http://127.0.0.1:{port}", "trust_env": False}
            sdk, async_sdk = ReachClient(near.url), AsyncReachClient(near.url)
            http, async_http = httpx.Client(**direct), httpx.AsyncClient(**direct)
            report("SDK, sync", one_at_a_time(lambda: sdk.call("echo", "plain", PAYLOAD)), **meshed)
            report(
                "FastAPI, sync", one_at_a_time(lambda: http.post("/plain", json=PAYLOAD).json()), agent=[app]
            )
            report(
                "SDK, async",
                several_at_once(runner, lambda: async_sdk.call("echo", "coroutine", PAYLOAD)),
                **meshed,
            )
            report(
                "FastAPI, async",
                several_at_once(runner, lambda: async_http.post("/coroutine", json=PAYLOAD)),
                agent=[app],
            )
        finally:
            for process in (node, app):
                process.kill()
                process.wait()


if __name__ == "__main__":
    main()
