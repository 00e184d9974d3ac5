import shutil

from tests.harness.http_agent import HttpAgent
from tests.harness.mesh import Mesh
from tests.harness.waiting import wait_for
from tests.system.robustness.no_model import without_a_model


def test_a_revoked_token_shuts_its_sidecar_out_even_after_every_copy_but_a_peers_is_lost(reachctl, tmp_path):
    with Mesh(tmp_path) as mesh, HttpAgent() as agent:
        control = mesh.add_control(*without_a_model(tmp_path, retry_policy={"max_attempts": 1}))
        admin = "--control", control.address, "--token-file", control.token_file
        honest, thief = mesh.add_sidecar(namespace="shop"), mesh.add_sidecar(namespace="shop")
        for sidecar, name in ((honest, "till"), (thief, "fence")):
            sidecar.register(
                name=name, endpoint=agent.endpoint, capabilities=[{"name": "a", "description": "A"}]
            )
        honest.wait_for_agent("fence")
        thief.wait_for_agent("till")

        def call(sidecar, name):
            return sidecar.send(agent=name, capability="a", payload={}).status_code

        assert call(honest, "fence") == call(thief, "till") == 200
        thief_id = thief.http.get("/readyz").json()["sidecar"]
        listed = reachctl(*admin, "sidecars", "-o", "json").json()["sidecars"]
        [token_id] = (each["token_id"] for each in listed if each["id"] == thief_id)
        assert "1 sidecar" in reachctl(*admin, "token", "revoke", token_id).out

        wait_for(lambda: call(thief, "till") != 200 and call(honest, "fence") == 404)
        wait_for(lambda: "was revoked" in thief.log())
        assert "revoked" in reachctl(*admin, "token", "list").out
        assert "revoked" in reachctl(*admin, "sidecars").out
        calls = len(agent.requests)
        # A route that is still on disk would be kept for a minute after the wipe, as any other is.
        wait_for(lambda: b"fence" not in (honest.data / "routes.json").read_bytes())

        for server in (control, honest, thief):
            server.kill()
        for file in (*control.data.glob("control.sqlite*"), control.data / "revocations.json"):
            file.unlink()
        honest.start().wait_ready()
        assert call(thief.start().wait_ready(), "till") == 503
        assert len(agent.requests) == calls

        control.start()
        stolen = "--control", control.address, "--token-file", thief.data.with_suffix(".token")
        wait_for(lambda: "was revoked" in reachctl(*stolen, "agents").err)
        wait_for(lambda: not honest.agents(name="fence"))

        leaked = shutil.copy(control.token_file, tmp_path / "leaked.token")
        assert "admin.token" in reachctl(*admin, "token", "revoke", "admin").out
        assert "was revoked" in reachctl("--control", control.address, "--token-file", leaked, "agents").err
        assert reachctl(*admin, "token", "list", "-o", "json").json()["tokens"][0]["id"] == "admin-2"
        for server in (control, honest, thief):
            assert "Traceback" not in server.log(), server.log()


def test_a_mistake_in_an_id_or_a_duration_revokes_and_makes_nothing(reachctl, control_flags):
    for command in ("token", "sidecars"):
        assert "--unlisted" in reachctl(*control_flags, command, "revoke", "0" * 16).err
        assert "is not an id" in reachctl(*control_flags, command, "revoke", "../root").err
    assert "--expires" in reachctl(*control_flags, "token", "create", "-n", "a", "--expires", "soon").err
