import json

import pytest

from agent_reach.reachctl.quality.vagueness import specific_words

FORECAST = {"name": "forecast", "description": "Give the weather forecast for a city"}
REFUND = {"name": "refund", "description": "Refund a paid invoice"}
MONEY_BACK = {"name": "money_back", "description": "Give a customer a refund for an invoice"}


@pytest.fixture
def lint(reachctl, tmp_path):
    """Lints one agent a capability, and gives the findings."""

    def run(*capabilities, namespaces=None):
        agents = [
            {"name": f"a{number}", "endpoint": "http://127.0.0.1:9/", "capabilities": [capability]}
            | {"namespace": namespaces[number] if namespaces else "default"}
            for number, capability in enumerate(capabilities)
        ]
        (tmp_path / "agents.json").write_text(json.dumps(agents))
        result = reachctl("lint", "-f", tmp_path / "agents.json", "-o", "json")
        findings = [(finding["kind"], *finding["capabilities"]) for finding in result.json()["findings"]]
        assert result.status == bool(findings)
        return findings

    return run


@pytest.mark.parametrize(
    "text", ["Handles various tasks", "A helpful AI assistant", "处理各种请求", "这是一个智能助手"]
)
def test_filler_says_nothing(text):
    assert not specific_words(text)


def test_each_kind_of_fault_is_found(lint):
    misfiled = {
        "name": "translate",
        "description": "Translate a text into French",
        "examples": ["say this in French", "what is the weather forecast for Paris?"],
    }
    vague = {"name": "helper", "description": "处理各种数据"}

    assert lint(FORECAST, REFUND, MONEY_BACK, vague, misfiled) == [
        ("vague", "a3/helper"),
        ("confusable", "a1/refund", "a2/money_back"),
        ("stray_example", "a4/translate", "a0/forecast"),
    ]


def test_one_job_offered_twice_is_no_finding(lint):
    chinese = {"name": "minutes", "description": "整理会议纪要"}

    assert lint(FORECAST, REFUND, REFUND, MONEY_BACK | {"name": "refund"}, chinese) == []


def test_namespaces_that_cannot_see_each_other_do_not_compete(lint):
    assert lint(REFUND, MONEY_BACK, namespaces=["shop", "bank"]) == []


def test_an_example_given_to_two_capabilities_is_found(lint):
    shared = {"examples": ["do it for Paris"]}

    assert [kind for kind, *_ in lint(FORECAST | shared, REFUND | shared)] == ["stray_example"]


def test_the_registry_is_checked_with_advice(ctl, register):
    assert ctl("lint").status == 3
    register("doer", capability="work", description="Does stuff")

    result = ctl("lint")

    assert result.status == 1
    assert "vague: doer/work" in result.out
    assert "`examples`" in result.out
