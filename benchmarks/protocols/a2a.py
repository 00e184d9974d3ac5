"""An A2A call made directly, through the mesh, and through LiteLLM's gateway, to one agent on the SDK."""

import json
import secrets
import subprocess
import sys
import uuid
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import uvicorn
from a2a.helpers import new_text_part
from msgspec import Raw
from msgspec.json import encode

from benchmarks.processes import let_settle, listening
from benchmarks.protocols.rest_agent import rest_agent
from benchmarks.protocols.turns import MARK, Client, Way, compare, envelope
from tests.harness.a2a_peer import Executor, application
from tests.harness.etcd import free_ports
from tests.harness.mesh import Mesh
from tests.harness.programs import TOOLS

_STREAM = "SendStreamingMessage"
LITELLM = ("litellm[proxy]==1.108.22", "a2a-sdk==1.4.1")
# With these it reads its own copies, and fetches nothing.
LOCAL = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")


def run(folder: Path, options: Namespace) -> None:
    agent_port, gateway_port = free_ports(2)
    direct, key = f"http://127.0.0.1:{agent_port}", f"sk-{secrets.token_hex()}"
    with ExitStack() as stack:
        stack.enter_context(listening([sys.executable, "-m", __spec__.name, str(agent_port)], agent_port))
        rest, mesh = (
            f"http://127.0.0.1:{stack.enter_context(rest_agent())}",
            stack.enter_context(Mesh(folder)),
        )
        near, far = mesh.add_sidecar(), mesh.add_sidecar()
        for name, endpoint in {"rest": rest, "streaming": f"{rest}/stream", "echo": f"a2a+{direct}"}.items():
            far.register(name=name, endpoint=endpoint)
        near.wait_for_agent("echo")
        let_settle(mesh.controls[0].process.pid)
        ports, pids = (agent_port, near.http.base_url.port, gateway_port), (near.process.pid, far.process.pid)
        agent, local, litellm = (stack.enter_context(closing(Client(port))) for port in ports)

        def sends(client: Client, path: str, method: str = "SendMessage") -> Callable[[bytes], bytes]:
            headers = {"a2a-version": "1.0", "authorization": f"Bearer {key}"}
            return lambda order: client.ask(path, _request(method, order), headers)

        ways = {
            "direct": Way(sends(agent, "/rpc")),
            "/v1/send": Way(lambda order: local.ask("/v1/send", envelope(order, agent="echo")), pids),
            "/a2a": Way(sends(local, "/a2a/echo"), pids),
            "REST agent, /a2a": Way(sends(local, "/a2a/rest"), pids),
            "ten events, direct": Way(sends(agent, "/rpc", _STREAM)),
            "ten events, /a2a": Way(sends(local, "/a2a/echo", _STREAM), pids),
            "stream, REST agent, /a2a": Way(sends(local, "/a2a/streaming", _STREAM), pids),
        }
        if options.rows in "LiteLLM":
            let_settle(gateway := stack.enter_context(_litellm(folder, gateway_port, direct, key)))
            ways["LiteLLM"] = Way(sends(litellm, "/a2a/echo"), [gateway])
        compare("A2A 1.0", ways, options)


def _request(method: str, order: bytes) -> bytes:
    message = {"messageId": uuid.uuid4().hex, "role": "ROLE_USER", "parts": [{"data": Raw(order)}]}
    params = {"message": message, "metadata": {"tenth": len(order) // 10} if method == _STREAM else {}}
    return encode({"jsonrpc": "2.0", "id": "1", "method": method, "params": params})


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


async def _echo(context, task) -> None:
    """A stream has ten events at any size, since the SDK needs minutes for ten thousand."""
    if tenth := int(context.metadata.get("tenth", 0)):
        for _ in range(10):
            await task.add_artifact([new_text_part(MARK.ljust(tenth))])
    else:
        await task.add_artifact(list(context.message.parts))
    await task.complete()


if __name__ == "__main__":
    app = application(Executor(_echo), url=f"http://127.0.0.1:{sys.argv[1]}/rpc")
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="error")
