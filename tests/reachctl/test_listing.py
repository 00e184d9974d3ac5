import os
import subprocess

import pytest
import yaml
from rich.cells import cell_len

from tests.harness.mesh import BIN


def test_json_is_what_the_sidecar_lists_wherever_the_flag_stands(ctl, mesh, register):
    register("billing", metadata={"id": 2**53 + 1}, offering={"timeout": "90s"})
    expected = {"agents": mesh.sidecars[0].agents()}

    assert ctl("agents", "-o", "json").json() == expected
    assert ctl("-o", "json", "agents").json() == expected
    assert yaml.safe_load(ctl("-o", "json", "agents", "-o", "yaml").out) == expected


def test_wide_characters_line_up(ctl, register):
    register("合同审查", namespace="法务")
    register("ledger")

    rows = ctl("agents").out.splitlines()[1:]

    assert len(rows) == 2
    assert len({cell_len(row.partition("healthy")[0]) for row in rows}) == 1


@pytest.mark.parametrize(
    "command", [["routes"], ["describe", "[red]x"], ["agents", "-o", "json"], ["agents", "-o", "yaml"]]
)
def test_an_agents_text_stays_text(ctl, register, command):
    register("[red]x", description="[/bold] :smile: \x1b[2J \x9b2J\nforged")

    out = ctl(*command).out

    assert "[red]x" in out
    assert "[/bold] :smile:" in out
    assert not {"\x1b", "\x9b"} & set(out)
    assert "\nforged" not in out


def test_output_is_utf_8_in_any_locale(register, control_flags):
    register("合同审查")
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}

    done = subprocess.run([BIN / "reachctl", *control_flags, "agents"], env=environment, capture_output=True)

    assert "合同审查".encode() in done.stdout


def test_filters_are_exact(ctl, register):
    register("a", namespace="finance/eu", offering={"tags": ["money"]})
    register("b", capability="other")

    def names(*flags):
        return [agent["name"] for agent in ctl("agents", "-o", "json", *flags).json()["agents"]]

    assert names("-n", "finance") == names("--tag", "money") == ["a"]
    assert names("--capability", "other") == names("--name", "b") == ["b"]
    assert names("-n", "fin") == []


def test_routes_count_replicas(ctl, register):
    register("twin")
    register("twin", at=1)

    (route,) = ctl("routes", "-o", "json").json()["routes"]

    assert (route["agent"], route["capability"], route["healthy"], route["instances"]) == (
        "twin",
        "echo",
        2,
        2,
    )


def test_sidecars_are_listed(ctl, mesh):
    ids = {sidecar.http.get("/readyz").json()["sidecar"] for sidecar in mesh.sidecars}

    assert {listed["id"] for listed in ctl("sidecars", "-o", "json").json()["sidecars"]} == ids
    assert ctl("sidecars").out.count("live") == 2


def test_a_misspelt_name_gets_a_suggestion(ctl, register):
    register("billing")

    result = ctl("describe", "biling")

    assert (result.status, result.out) == (3, "")
    assert "Did you mean `billing`" in result.err


def test_the_shell_completes_agents_names(register, control_flags):
    register("billing")
    words = ["reachctl", *map(str, control_flags), "describe", "bi"]
    asking = {
        "_REACHCTL_COMPLETE": "complete_bash",
        "COMP_WORDS": " ".join(words),
        "COMP_CWORD": str(len(words) - 1),
    }

    done = subprocess.run([BIN / "reachctl"], env=os.environ | asking, capture_output=True, text=True)

    assert done.stdout.split() == ["billing"]


def test_listing_loads_nothing_that_it_does_not_need(control_flags):
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}

    done = subprocess.run(
        [BIN / "reachctl", *control_flags, "agents"], env=environment, capture_output=True, text=True
    )

    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "grpc" in loaded
    assert not loaded & {"numpy", "yaml", "cryptography", "agent_reach.client", "agent_reach.control_plane"}
