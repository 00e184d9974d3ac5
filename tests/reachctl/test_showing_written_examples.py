import json

import yaml

from tests.harness.chat_model import ChatModel, says
from tests.harness.waiting import wait_for

WRITTEN = ["say [bold]this[/bold] back: yes", "把这句话重复一遍"]


def test_describe_marks_them_and_lint_prints_them_to_keep(ctl, register, tmp_path):
    def apply(policy):
        (tmp_path / "policy.json").write_text(json.dumps(policy))
        assert ctl("policy", "apply", "-f", tmp_path / "policy.json").status == 0

    register("parrot")
    assert "no model-written examples" in ctl("lint", "--examples").err
    before = ctl("policy", "get", "-o", "json").json()
    with ChatModel(says(json.dumps(WRITTEN))) as model:
        apply({"routing": {"llm": model.settings(examples=True, model="m\x1b[2J")}})
        try:
            wait_for(lambda: "model-written" in ctl("describe", "parrot").out)
            described, kept = ctl("describe", "parrot").out, ctl("lint", "--examples")
            [listed] = ctl("describe", "parrot", "-o", "json").json()["model_written_examples"]
        finally:
            apply(before)

    assert all(text in described for text in WRITTEN)
    assert "\x1b" not in described
    assert listed["examples"] == WRITTEN
    [capability] = yaml.safe_load(kept.out)["capabilities"]
    assert capability == {"name": "echo", "description": "Repeat the payload", "examples": WRITTEN}
    assert ctl("lint", "--examples", "-f", "agent.yaml").status == 2
