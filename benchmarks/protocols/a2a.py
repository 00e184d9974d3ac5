"""An A2A call made directly, through the mesh, and through LiteLLM's gateway, to one agent on the SDK."""

import json
import secrets
import statistics
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import uvicorn
from a2a.helpers import new_text_part

from benchmarks.load import BenchmarkFailed
from benchmarks.processes import cpu_seconds, let_settle, listening, resident_megabytes
from benchmarks.table import print_table
from tests.harness.etcd import free_ports
from tests.harness.mesh import Mesh
from tests.harness.programs import TOOLS
from tests.protocols.a2a_peer import Executor, application

TEXT = "refund invoice INV-7 " * 48
WARM_UP, ROUNDS, CALLS = 50, 5, 200
LITELLM = ("litellm[proxy]==1.108.22", "a2a-sdk==1.4.1")
# With these it reads its own copies, and fetches nothing.
LOCAL = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")


def run(folder: Path, options: object) -> None:
    agent_port, gateway_port = free_ports(2)
    direct, key = f"http://127.0.0.1:{agent_port}", f"sk-{secrets.token_hex()}"
    with ExitStack() as stack:
        agent = stack.enter_context(
            listening([sys.executable, "-m", __spec__.name, str(agent_port)], agent_port)
        )
        mesh = stack.enter_context(Mesh(folder))
        near, far = mesh.add_sidecar(), mesh.add_sidecar()
        far.register(name="echo", endpoint=f"a2a+{direct}")
        near.wait_for_agent("echo")
        gateway = stack.enter_context(_litellm(folder, gateway_port, direct, key))
        for pid in (mesh.controls[0].process.pid, gateway):
            let_settle(pid)
        headers = {"a2a-version": "1.0", "authorization": f"Bearer {key}"}
        http = stack.enter_context(httpx.Client(headers=headers, trust_env=False, timeout=60))
        sidecars = (near.process.pid, far.process.pid)
        paths = {
            "direct (the agent's own CPU)": (f"{direct}/rpc", _message, (agent,)),
            "/v1/send, two sidecars": (
                f"{near.url}/v1/send",
                lambda: {"agent": "echo", "query": TEXT},
                sidecars,
            ),
            "/a2a, two sidecars": (f"{near.url}/a2a/echo", _message, sidecars),
            "LiteLLM": (f"http://127.0.0.1:{gateway_port}/a2a/echo", _message, (gateway,)),
        }
        cpu, latencies = dict.fromkeys(paths, 0.0), {name: [] for name in paths}
        for url, body, _ in paths.values():
            _time_calls(http, url, body, WARM_UP)
        # The paths take turns, so that a busy spell of the machine falls on all of them.
        for _ in range(ROUNDS):
            for name, (url, body, pids) in paths.items():
                before = sum(map(cpu_seconds, pids))
                latencies[name] += _time_calls(http, url, body, CALLS)
                cpu[name] += (sum(map(cpu_seconds, pids)) - before) / (ROUNDS * CALLS)
        rows = {
            name: {
                "CPU a call": f"{cpu[name] * 1e6:,.0f} µs",
                "median": f"{statistics.median(latencies[name]) * 1e3:.2f} ms",
                "memory": f"{sum(map(resident_megabytes, pids)):.0f} MB",
            }
            for name, (_, _, pids) in paths.items()
        }
    print_table(f"A2A 1.0, 1 KB of text, {ROUNDS * CALLS:,} calls, one at a time", rows)
    print(f"/a2a costs {cpu['/a2a, two sidecars'] / cpu['LiteLLM']:.3f} of LiteLLM's CPU.")


def _message() -> dict:
    message = {"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "parts": [{"text": TEXT}]}
    return {"jsonrpc": "2.0", "id": "1", "method": "SendMessage", "params": {"message": message}}


def _time_calls(http: httpx.Client, url: str, body: Callable[[], dict], count: int) -> list[float]:
    latencies = []
    for _ in range(count):
        started = time.perf_counter()
        response = http.post(url, json=body())
        latencies.append(time.perf_counter() - started)
        if TEXT.upper() not in response.text:
            raise BenchmarkFailed(f"{url} did not give the agent's answer: {response.text:.500}")
    return latencies


@contextmanager
def _litellm(folder: Path, port: int, agent_url: str, key: str) -> Iterator[int]:
    """One worker, with no database and no callbacks."""
    venv, config = TOOLS / "litellm", folder / "litellm.yaml"
    if not (venv / "bin/litellm").exists():
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        subprocess.run([venv / "bin/pip", "install", "--quiet", *LITELLM], check=True)
    card = {"name": "echo", "url": agent_url, "protocolVersion": "1.0"}
    agents = [{"agent_name": "echo", "agent_card_params": card}]
    config.write_text(json.dumps({"agents": agents, "general_settings": {"master_key": key}}))
    variables = [f"LITELLM_LOCAL_{name}=True" for name in LOCAL] + ["LITELLM_LOG=ERROR"]
    flags = ["--config", config, "--host", "127.0.0.1", "--port", str(port)]
    with listening(
        ["env", "-i", *variables, venv / "bin/litellm", *flags], port, timeout=120, quiet=True
    ) as pid:
        yield pid


async def _shout(context, task) -> None:
    await task.add_artifact([new_text_part(context.get_user_input().upper())])
    await task.complete()


if __name__ == "__main__":
    app = application(Executor(_shout), url=f"http://127.0.0.1:{sys.argv[1]}/rpc")
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="error")
