"""An A2A call made directly, through the mesh, and through LiteLLM's gateway, to one agent on the SDK."""

import json
import secrets
import subprocess
import sys
import uuid
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import uvicorn
from a2a.helpers import new_text_part

from benchmarks.processes import let_settle, listening
from benchmarks.protocols.turns import Way, compare
from tests.harness.etcd import free_ports
from tests.harness.mesh import Mesh
from tests.harness.programs import TOOLS
from tests.protocols.a2a_peer import Executor, application

TEXT = "refund invoice INV-7 " * 48
LITELLM = ("litellm[proxy]==1.108.22", "a2a-sdk==1.4.1")
# With these it reads its own copies, and fetches nothing.
LOCAL = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")


def run(folder: Path, options: Namespace) -> None:
    agent_port, gateway_port = free_ports(2)
    direct, key = f"http://127.0.0.1:{agent_port}", f"sk-{secrets.token_hex()}"
    with ExitStack() as stack:
        stack.enter_context(listening([sys.executable, "-m", __spec__.name, str(agent_port)], agent_port))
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

        def posts(url: str, body: Callable[[], dict] = _message) -> Callable[[], str]:
            return lambda: http.post(url, json=body()).text

        ways = {
            "direct": Way(posts(f"{direct}/rpc")),
            "/v1/send": Way(posts(f"{near.url}/v1/send", lambda: {"agent": "echo", "query": TEXT}), sidecars),
            "/a2a": Way(posts(f"{near.url}/a2a/echo"), sidecars),
            "LiteLLM": Way(posts(f"http://127.0.0.1:{gateway_port}/a2a/echo"), [gateway]),
        }
        cpu = compare("A2A 1.0", ways, TEXT.upper(), options)
    print(f"/a2a costs {cpu['/a2a'] / cpu['LiteLLM']:.3f} of LiteLLM's CPU.")


def _message() -> dict:
    message = {"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "parts": [{"text": TEXT}]}
    return {"jsonrpc": "2.0", "id": "1", "method": "SendMessage", "params": {"message": message}}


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
