import json
import sys
from pathlib import Path

import psutil

from tests.harness.waiting import wait_for

RUN = [sys.executable, str(Path(__file__).with_name("mcp_command.py")), "$HOME; true"]


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_command_is_the_operators_is_restarted_and_ends_with_its_sidecar(mesh, tmp_path):
    commands = {
        "tools": {"run": RUN, "env": {"GIVEN": "${FOR_TOOLS}"}},
        "absent": {"run": [str(tmp_path / "absent")]},
        "quits": {"run": ["true"]},
    }
    (config := tmp_path / "config.yaml").write_text(json.dumps({"commands": commands}))
    sidecar = mesh.add_sidecar("--config", config, environment={"FOR_TOOLS": "yes", "SECRET": "no"})

    for name, code, advice in [
        ("true", "forbidden", "--config"),
        ("tools/more", "forbidden", "--config"),
        ("absent", "unreachable", "cannot be started"),
        ("quits", "unreachable", "by hand"),
    ]:
        problem = sidecar.http.put("/v1/agents", json={"name": "a", "endpoint": f"mcp+stdio://{name}"}).json()
        assert (problem["code"], advice in problem["detail"]) == (code, True), problem

    sidecar.register(name="tools", endpoint="mcp+stdio://tools")
    spread = b'{\r\n"number":\n9007199254740993}'
    first = sidecar.http.post("/v1/call/tools/about", content=spread).json()
    assert (first["number"], first["arguments"]) == (2**53 + 1, ["$HOME; true"])
    assert first["variables"]["GIVEN"] == "yes"
    assert not {"SECRET", "FOR_TOOLS"} & first["variables"].keys()

    def call(capability):
        return sidecar.send(agent="tools", capability=capability).json()

    # What it left running holds its output open, and goes with it.
    orphan = call("leave_a_process_running")["result"]["result"]
    assert call("die")["outcome"] == "unknown"
    second = call("about")["result"]["pid"]
    assert second != first["pid"]
    wait_for(lambda: has_ended(orphan))

    orphan = call("leave_a_process_running")["result"]["result"]
    sidecar.kill()
    wait_for(lambda: has_ended(second) and has_ended(orphan))
