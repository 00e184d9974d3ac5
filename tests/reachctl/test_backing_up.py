import stat
import subprocess

from tests.harness.etcd import Etcd
from tests.harness.http_agent import HttpAgent
from tests.harness.mesh import BIN, Mesh


def test_a_running_mesh_moves_to_etcd_with_its_sidecars_and_tokens(reachctl, tmp_path):
    (policy := tmp_path / "policy.yaml").write_text(f"routing: {{model: {tmp_path}}}")
    file = tmp_path / "mesh.backup"
    with Etcd(tmp_path / "etcd") as etcd, Mesh(tmp_path) as mesh, HttpAgent() as agent:
        control = mesh.add_control("--policy", policy)
        at = ("--control", control.address, "--token-file", control.token_file)
        host = mesh.add_sidecar(namespace="shop")
        host.register(
            name="echo", endpoint=agent.endpoint, capabilities=[{"name": "echo", "description": "Echoes"}]
        )
        (token := tmp_path / "early.token").write_text(control.create_token("shop"))
        (revoked := tmp_path / "revoked.token").write_text(control.create_token("bank"))
        tokens = reachctl("token", "list", "-o", "json", *at).json()["tokens"]
        [listed] = [each for each in tokens if "bank" in each.values()]
        assert reachctl("token", "revoke", listed["id"], *at).status == 0

        assert reachctl("backup", file, *at).status == 0
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
        assert "--force" in reachctl("backup", file, *at).err
        assert "Cannot write" in reachctl("backup", tmp_path / "missing/file", *at).err
        assert "not a backup" in reachctl("restore", policy, *at).err
        assert "in use" in reachctl("restore", file, *at).err

        control.stop()
        control.flags += ["--etcd", etcd.urls]
        control.start()
        assert reachctl("restore", file, "--force", *at).status == 0

        assert "revoked" in reachctl("agents", "--control", control.address, "--token-file", revoked).err
        assert listed["id"] in reachctl("audit", "--action", "token.revoke", *at).out
        caller = mesh.add_sidecar("--token-file", token)
        caller.wait_for_agent("echo")
        assert caller.send(capability="echo", payload={"n": 1}).status_code == 200
        actions = [entry["action"] for entry in reachctl("audit", "-o", "json", *at).json()]
        assert actions.count("policy.apply") == 2  # the old store's, and the new one's own
        assert "backup.restore" in actions
        assert "shop/" in reachctl("audit", "--action", "agent", *at).out


def test_a_policy_that_is_not_restored_is_printed_with_its_command(reachctl, tmp_path):
    policy, file = tmp_path / "policy.yaml", tmp_path / "mesh.backup"
    plain = f"routing: {{model: {tmp_path}}}\n"
    policy.write_text(plain + 'grants: [{from: a, to: b}]\nredact: ["$HOME\\nEOF\\n\\e[2J"]')
    with Mesh(tmp_path) as mesh:
        control = mesh.add_control("--policy", policy)
        at = ("--control", control.address, "--token-file", control.token_file)
        saved = reachctl("policy", "get", "-o", "json", *at).json()
        reachctl("backup", file, *at)
        assert "policy apply" not in reachctl("restore", file, *at).out
        policy.write_text(plain)
        reachctl("policy", "apply", "-f", policy, *at)

        assert reachctl("restore", file, "-o", "json", *at).json()["unapplied_policy"] == saved
        _, command = reachctl("restore", file, *at).out.split("run:\n")
        env = {"PATH": BIN, "REACH_CONTROL": control.address, "REACH_TOKEN_FILE": control.token_file}
        subprocess.run(["/bin/sh", "-c", command], env=env, check=True)

        assert "\x1b" not in command
        assert reachctl("policy", "get", "-o", "json", *at).json() == saved
