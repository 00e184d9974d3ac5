import pytest


@pytest.fixture
def file(tmp_path, mesh):
    mesh.apply_policy()
    yield tmp_path / "policy.yaml"
    mesh.apply_policy()


def current(ctl):
    return ctl("policy", "get", "-o", "json").json()


@pytest.mark.parametrize("output", ["table", "json", "yaml"])
def test_apply_takes_back_what_get_prints(ctl, mesh, file, output):
    mesh.apply_policy(redact=["1e5", "no"], overrides=[{"agent": "审查", "timeout": {"process": "250ms"}}])
    before = current(ctl)
    file.write_text(ctl("policy", "get", "-o", output).out)

    assert ctl("policy", "diff", "-f", file, "--exit-code")[:2] == (0, "No changes.\n")
    assert ctl("policy", "apply", "-f", file).status == 0
    assert current(ctl) == before


def test_diff_shows_keys_that_return_to_their_defaults_and_changes_nothing(ctl, mesh, file):
    mesh.apply_policy(chain={"max_depth": 3})
    file.write_text("timeout: {process: 5}")

    result = ctl("policy", "diff", "-f", file, "--exit-code", "-o", "json")

    assert result.status == 1
    assert result.json()["changes"] == [
        {"key": "timeout.process", "from": "30s", "to": "5s"},
        {"key": "chain.max_depth", "from": 3, "to": 8},
    ]
    assert current(ctl)["chain"]["max_depth"] == 3


def test_an_invalid_policy_is_refused_whole(ctl, file):
    file.write_text("chain: {max_depth: 2}\ntimeout: {proces: 5s}")

    result = ctl("policy", "apply", "-f", file)

    assert result.status == 2
    assert "`timeout.proces`" in result.err
    assert "Did you mean `process`" in result.err
    assert current(ctl)["chain"]["max_depth"] == 8


def test_rollback_restores_a_revision_and_history_records_it(ctl, file):
    revisions = {}
    for depth in (2, 3, 4):
        file.write_text(f"chain: {{max_depth: {depth}}}")
        revisions[depth] = ctl("policy", "apply", "-f", file, "-o", "json").json()["revision"]

    for arguments, depth in (([], 3), ([revisions[2]], 2), ([0], 8)):
        assert ctl("policy", "rollback", *arguments).status == 0
        assert current(ctl)["chain"]["max_depth"] == depth

    history = ctl("policy", "history", "-o", "json").json()["revisions"]
    assert history[1]["note"].endswith(f"rolled back to revision {revisions[2]}")
    assert ctl("policy", "rollback", 9999).status == 3


def test_a_stale_edit_is_refused(ctl, mesh, file):
    file.write_text("chain: {max_depth: 2}")
    seen = ctl("policy", "apply", "-f", file, "-o", "json").json()["revision"]
    mesh.apply_policy(chain={"max_depth": 5})

    assert ctl("policy", "apply", "-f", file, "--based-on", seen).status == 5
    assert current(ctl)["chain"]["max_depth"] == 5


def test_a_created_token_is_printed_alone_and_is_held_to_its_scope(ctl, register, tmp_path):
    register("inside", namespace="finance")
    register("outside")
    token = tmp_path / "finance.token"
    token.write_text(ctl("token", "create", "--namespace", "finance").out)

    listed = ctl("agents", "--token-file", token, "-o", "json").json()["agents"]

    assert [agent["name"] for agent in listed] == ["inside"]
    assert ctl("policy", "get", "--token-file", token).status == 5


def test_a_change_of_model_says_what_serves_meanwhile(ctl, file, tmp_path):
    file.write_text("chain: {max_depth: 3}")
    assert ctl("policy", "apply", "-f", file).err == ""
    (tmp_path / "no-model").mkdir()
    file.write_text(f"routing: {{model: {tmp_path / 'no-model'}}}")

    assert "The old routing model serves until" in ctl("policy", "apply", "-f", file).err
